// Gathering and scattering. A scatter uses no atomics, so its sums repeat.
#include "device/gpu/lines.h"

static void check_indices(gpu *g, const launch *l, int64_t size) {
    const index_options *o = l->options;
    const layout *at = l->inputs[1].layout;
    walk all = {0};
    for (int axis = 0; axis < at->rank; axis++)
        if (at->strides[axis] != 0) walk_append(&all, (walk_axis){at->sizes[axis], {at->strides[axis]}});
    int64_t count = layout_count(at) ? walk_count(&all) : 0;
    GPU_LAUNCH(g, gpu_kernel_in(g, "index", "check_indices", NULL), gpu_items(count), OPERAND(&l->inputs[1]),
               INT32(at->dtype), INT64(count), STRUCT(all), INT64(size),
               FAULT(g, "%s: index %s is outside axis %d, of size {}", o->name,
                     at->dtype == TD_U64 ? "{u}" : "{}", o->axis));
}

void gpu_gather(gpu *g, const launch *l) {
    const layout *x = l->inputs->layout;
    int axis = ((const index_options *)l->options)->axis;
    walk selected;
    walk_selection(&selected, l, x, l->outputs->layout);
    int64_t count = walk_count(&selected);
    check_indices(g, l, x->sizes[axis]);
    GPU_LAUNCH(g, gpu_kernel_in(g, "index", "gather", NULL), gpu_items(count), OPERAND(l->inputs),
               OPERAND(&l->inputs[1]), OPERAND(l->outputs), INT32(x->dtype),
               INT32(l->inputs[1].layout->dtype), INT64(count), STRUCT(selected), INT64(x->sizes[axis]),
               INT64(x->strides[axis]), BUFFER(gpu_fault_flag(g)));
}

static void copy_unless_faulted(gpu *g, const operand *x, const operand *y) {
    walk both = {0};
    for (int axis = 0; axis < y->layout->rank; axis++)
        walk_append(
            &both, (walk_axis){y->layout->sizes[axis], {x->layout->strides[axis], y->layout->strides[axis]}});
    int64_t count = walk_count(&both);
    GPU_LAUNCH(g, gpu_kernel_in(g, "index", "copy_unless_faulted", NULL), gpu_items(count), OPERAND(x),
               OPERAND(y), INT32(y->layout->dtype), INT64(count), STRUCT(both), BUFFER(gpu_fault_flag(g)));
}

void gpu_scatter(gpu *g, const launch *l) {
    const index_options *o = l->options;
    const operand *x = l->inputs, *indices = x + 1, *source = x + 2, *y = l->outputs;
    int64_t size = y->layout->sizes[o->axis];
    walk selected, writes = {0}, row = {0};
    walk_selection(&selected, l, y->layout, source->layout);
    for (const walk_axis *a = selected.axes; a < selected.axes + selected.rank; a++)
        walk_append(a->strides[WALK_INDICES] == 0 && a->strides[WALK_INDEXED] != 0 ? &row : &writes, *a);
    int64_t count = walk_count(&writes), width = walk_count(&row);

    check_indices(g, l, size);
    if (x->layout && operand_data(x) != operand_data(y)) copy_unless_faulted(g, x, y);
    char *items = gpu_scratch(g, count * SORT_ITEM_BYTES);
    GPU_LAUNCH(g, gpu_kernel_in(g, "index", "list_writes", NULL), gpu_items(count), OPERAND(indices),
               BUFFER(items), INT32(indices->layout->dtype), INT64(count), STRUCT(writes), INT64(size),
               INT64(y->layout->strides[o->axis]));
    items = gpu_sort_items(g, items, 1, count);
    GPU_LAUNCH(g, gpu_kernel_in(g, "index", "scatter", NULL), gpu_items(count * width), OPERAND(source),
               BUFFER(items), OPERAND(y), INT32(y->layout->dtype), INT32(o->adds), INT64(count), INT64(width),
               STRUCT(row), BUFFER(gpu_fault_flag(g)));
}
