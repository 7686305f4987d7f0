// Makes tensors, looks at them through views, and copies a view only if that fits a budget.
#include <stdio.h>

#include <treadle/treadle.h>

static void show(td_context *c, const char *title, td_tensor *x) {
    printf("%s: ", title);
    td_print(c, stdout, x, (td_print_options){.digits = 3});
}

static double row_and_column(const int64_t *index, void *user) {
    (void)user;
    return (double)(10 * index[0] + index[1]);
}

static void build(td_context *c) {
    td_map *named = td_map_create(c);
    td_map_add(c, named, "listed", td_from_values(c, TD_F32, TD_SHAPE(2, 2), TD_VALUES(1, 2, 3, 4)));
    td_map_add(c, named, "sevens", td_full(c, TD_U8, TD_SHAPE(3), 7));
    td_map_add(c, named, "ramp", td_linspace(c, TD_F64, 0, 1, 5));
    td_map_add(c, named, "window", td_hann_window(c, 4, (td_window_options){0}));
    for (size_t i = 0; i < td_map_count(named); i++)
        show(c, td_map_name(named, i), td_map_tensor(named, i));
    td_map_destroy(c, named);

    float mine[] = {1, 4, 9};
    td_tensor *wrapped = td_wrap(c, TD_F32, TD_SHAPE(3), mine, (td_wrap_options){0});
    td_sqrt_into(c, wrapped, wrapped);
    printf("my array now holds %g %g %g\n", mine[0], mine[1], mine[2]);
}

static void look(td_context *c) {
    td_tensor *grid = td_from_function(c, TD_I32, TD_SHAPE(4, 4), row_and_column, NULL);
    td_tensor *corner = td_slice(c, grid, TD_RANGE(2, 4), TD_RANGE(0, 2));
    show(c, "corner", corner);
    show(c, "last column, upward", td_slice(c, grid, TD_STEP(TD_END, TD_END, -1), TD_AT(-1)));
    td_tensor *pairs = td_sliding_windows(c, td_slice(c, grid, TD_AT(0)), 0, 2, 1);
    show(c, "moving mean", td_mean(c, pairs, (td_reduce_options){.axes = TD_AXES(1)}));

    td_full_into(c, corner, -1);
    show(c, "grid, after a write to its corner", grid);

    int64_t at[2] = {0};
    td_parent_index(c, corner, TD_INDEX(0, 1), at);
    printf("corner[0, 1] is grid[%d, %d]\n", (int)at[0], (int)at[1]);
    td_contiguity layout = td_analyze_contiguity(c, corner);
    printf("corner covers %g of the grid, in runs of %d\n", layout.coverage, (int)layout.run);

    td_tensor *views[] = {corner, td_expand(c, grid, TD_SHAPE(1000, 4, 4))};
    for (int i = 0; i < 2; i++) {
        td_tensor *x = td_can_materialize(views[i], 1024) ? td_contiguous(c, views[i]) : views[i];
        printf("%zu bytes: %s\n", td_materialize_cost(x), td_is_contiguous(x) ? "copied" : "left as a view");
    }
}

int main(void) {
    td_context *c = td_context_create((td_context_options){0});
    build(c);
    look(c);
    bool failed = td_error(c) != TD_OK;
    if (failed) fprintf(stderr, "%s\n", td_error_message(c));
    td_context_destroy(c);
    return failed;
}
