// Treadle's C side of the op benchmark. ops_worker.py describes what it reads and writes; the code in a
// request is an op's name. Without arguments it lists the element functions and their arities.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "treadle/treadle.h"

// Each op but the element functions, as ops_cases.py calls it.
#define OPS(X)                                                                                               \
    X(copy, td_copy(c, X0))                                                                                  \
    X(to_f32, td_cast(c, X0, TD_F32))                                                                        \
    X(to_f64, td_cast(c, X0, TD_F64))                                                                        \
    X(to_f16, td_cast(c, X0, TD_F16))                                                                        \
    X(to_bf16, td_cast(c, X0, TD_BF16))                                                                      \
    X(to_i32, td_cast(c, X0, TD_I32))                                                                        \
    X(to_u8, td_cast(c, X0, TD_U8))                                                                          \
    X(to_bool, td_cast(c, X0, TD_BOOL))                                                                      \
    X(add_number, td_add(c, X0, td_integer(c, 3)))                                                           \
    X(add_into, td_add_into(c, X2, X0, X1))                                                                  \
    X(sum, td_sum(c, X0, r->along))                                                                          \
    X(absolute_sum, td_absolute_sum(c, X0, r->along))                                                        \
    X(product, td_product(c, X0, r->along))                                                                  \
    X(mean, td_mean(c, X0, r->along))                                                                        \
    X(variance, td_variance(c, X0, 0, r->along))                                                             \
    X(max, td_max(c, X0, r->along))                                                                          \
    X(min, td_min(c, X0, r->along))                                                                          \
    X(argmax, td_argmax(c, X0, r->along))                                                                    \
    X(argmin, td_argmin(c, X0, r->along))                                                                    \
    X(any, td_any(c, X0, r->along))                                                                          \
    X(all, td_all(c, X0, r->along))                                                                          \
    X(sum_to, td_sum_to(c, X0, TD_SHAPE(r->shape.sizes[1])))                                                 \
    X(cumsum, td_cumsum(c, X0, r->axis))                                                                     \
    X(softmax, td_softmax(c, X0, r->axis))                                                                   \
    X(log_softmax, td_log_softmax(c, X0, r->axis))                                                           \
    X(sort, td_sort(c, X0, r->axis, TD_ASCENDING))                                                           \
    X(argsort, td_argsort(c, X0, r->axis, TD_ASCENDING))                                                     \
    X(top_k, td_top_k(c, X0, 3, r->axis, TD_DESCENDING).values)                                              \
    X(concatenate, td_concatenate(c, r->operands, 2, r->axis))                                               \
    X(stack, td_stack(c, r->operands, 2, r->axis))                                                           \
    X(pad, td_pad(c, X0, PADDING(TD_PAD_CONSTANT)))                                                          \
    X(pad_edge, td_pad(c, X0, PADDING(TD_PAD_EDGE)))                                                         \
    X(pad_reflect, td_pad(c, X0, PADDING(TD_PAD_REFLECT)))                                                   \
    X(pad_wrap, td_pad(c, X0, PADDING(TD_PAD_WRAP)))                                                         \
    X(take, td_take(c, X0, X1, r->axis))                                                                     \
    X(put, td_put(c, X0, r->axis, X1, X2))                                                                   \
    X(index_add, td_index_add(c, X0, r->axis, X1, X2))                                                       \
    X(gather, td_gather(c, X0, X1, r->axis))                                                                 \
    X(scatter, td_scatter(c, X0, r->axis, X1, X2))                                                           \
    X(scatter_add, td_scatter_add(c, X0, r->axis, X1, X2))                                                   \
    X(zeros, td_zeros(c, TD_F32, r->shape))                                                                  \
    X(ones, td_ones(c, TD_F32, r->shape))                                                                    \
    X(full, td_full(c, TD_F32, r->shape, 3))                                                                 \
    X(arange, td_arange(c, TD_I64, 0, (double)r->count, 1))                                                  \
    X(linspace, td_linspace(c, TD_F32, 0, 1, r->count))                                                      \
    X(eye, td_eye(c, TD_F32, r->shape.sizes[0], r->shape.sizes[1]))                                          \
    X(causal_mask, td_causal_mask(c, TD_BOOL, r->shape.sizes[0], r->shape.sizes[1]))                         \
    X(hann_window, td_hann_window(c, r->count, (td_window_options){.symmetric = true}))                      \
    X(hamming_window, td_hamming_window(c, r->count, (td_window_options){.symmetric = true}))                \
    X(blackman_window, td_blackman_window(c, r->count, (td_window_options){.symmetric = true}))              \
    X(normal, td_normal(c, r->generator, r->shape, (td_normal_options){0}))                                  \
    X(uniform, td_uniform(c, r->generator, r->shape, (td_uniform_options){0}))                               \
    X(random_integers, td_random_integers(c, r->generator, r->shape, 0, 1000))                               \
    X(permutation, td_permutation(c, r->generator, r->count))                                                \
    X(sample_rows, td_sample_rows(c, r->generator, X0, r->shape.sizes[0], true))                             \
    X(dropout, td_dropout(c, r->generator, X0, 0.25))                                                        \
    X(slice, td_slice(c, X0, TD_AT(1), TD_STEP(0, 4, 2)))                                                    \
    X(narrow, td_narrow(c, X0, 0, 1, 2))                                                                     \
    X(split, second_half(c, X0))                                                                             \
    X(permute, td_permute(c, X0, TD_AXES(1, 0)))                                                             \
    X(transpose, td_transpose(c, X0, 0, 1))                                                                  \
    X(reshape, td_reshape(c, X0, TD_SHAPE(-1)))                                                              \
    X(expand, td_expand(c, X0, TD_SHAPE(2, 4, 4)))                                                           \
    X(flip, td_flip(c, X0, TD_AXES(0)))                                                                      \
    X(squeeze, td_squeeze(c, X0, (td_axes){0}))                                                              \
    X(unsqueeze, td_unsqueeze(c, X0, 0))                                                                     \
    X(sliding_windows, td_sliding_windows(c, X0, 1, 2, 1))                                                   \
    X(matmul, td_matmul(c, X0, X1))                                                                          \
    X(linear, td_linear(c, X0, X1, (td_linear_options){.bias = X2}))                                         \
    X(embedding, td_embedding(c, X0, X1))                                                                    \
    X(rms_norm, td_rms_norm(c, X0, X1, 1e-5))                                                                \
    X(layer_norm, td_layer_norm(c, X0, X1, X2, 1e-5))                                                        \
    X(rotary, td_rotary(c, X0, X1, X2, (td_rotary_options){0}))                                              \
    X(attention, td_attention(c, X0, X1, X2, (td_attention_options){.causal = true}))                        \
    X(mean_squared_error, td_mean_squared_error(c, X0, X1))                                                  \
    X(cross_entropy, td_cross_entropy(c, X0, X1))                                                            \
    X(linear_cross_entropy, td_linear_cross_entropy(c, X0, X1, X2, (td_linear_cross_entropy_options){0}))    \
    X(chain, chain(c, r, true))                                                                              \
    X(chain_into, chain(c, r, false))                                                                        \
    X(copy_into, td_copy_into(c, X1, X0))

#define X0 (r->operands[0])
#define X1 (r->operands[1])
#define X2 (r->operands[2])
#define PADDING(mode) ((td_pad_options){{2, 2}, {2, 2}, mode})

typedef struct request request;

struct request {
    td_tensor *(*call)(td_context *c, request *r);
    void *element_function; // the td_NAME of an element function
    td_tensor *operands[3];
    td_shape shape; // of the first operand
    int64_t count;
    int axis;
    td_reduce_options along;
    td_generator *generator;
    td_plan *plan;
    td_tensor *plan_output;
};

static td_tensor *second_half(td_context *c, td_tensor *x) {
    td_tensor *halves[2];
    td_split(c, x, 0, (int64_t[]){2, 2}, halves, 2);
    return halves[1];
}

// ((x * y + x) * y - x) * y, as a plan that the first call captures.
static td_tensor *chain(td_context *c, request *r, bool into_new_tensor) {
    if (!r->plan) {
        r->plan_output = td_retain(c, td_empty(c, TD_F32, r->shape));
        td_capture_begin(c);
        td_tensor *hidden = td_multiply(c, td_add(c, td_multiply(c, X0, X1), X0), X1);
        td_multiply_into(c, r->plan_output, td_subtract(c, hidden, X0), X1);
        r->plan = td_capture_end(c, (td_plan_options){0});
    }
    if (into_new_tensor) {
        td_tensor *output = td_empty(c, TD_F32, r->shape);
        td_plan_bind(c, r->plan, r->plan_output, output);
        td_release(c, r->plan_output);
        r->plan_output = td_retain(c, output);
    }
    td_replay(c, r->plan);
    return r->plan_output;
}

#define DEFINE_CALL(name, expression)                                                                        \
    static td_tensor *call_##name(td_context *c, request *r) {                                               \
        return expression;                                                                                   \
    }
OPS(DEFINE_CALL)

static td_tensor *call_unary(td_context *c, request *r) {
    return ((__typeof__(td_exp) *)r->element_function)(c, X0);
}

static td_tensor *call_binary(td_context *c, request *r) {
    return ((__typeof__(td_add) *)r->element_function)(c, X0, X1);
}

static td_tensor *call_ternary(td_context *c, request *r) {
    return ((__typeof__(td_clip) *)r->element_function)(c, X0, X1, X2);
}

static void find_op(td_context *c, request *r, const char *name) {
#define TABLE_ROW(name, expression) {#name, call_##name},
    static const struct {
        const char *name;
        __typeof__(r->call) call;
    } table[] = {OPS(TABLE_ROW)};
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (strcmp(table[i].name, name) == 0) r->call = table[i].call;

    char symbol[64];
    snprintf(symbol, sizeof symbol, "td_%s", name);
    r->element_function = dlsym(RTLD_DEFAULT, symbol);
    __typeof__(r->call) by_arity[] = {r->call, call_unary, call_binary, call_ternary};
    r->call = by_arity[td_element_arity(name)];
    if (!r->call) td_fail(c, TD_ERROR_ARGUMENT, "no op \"%s\"", name);
}

// `description` is VIEW:DTYPE:FILE.
static td_tensor *load_operand(td_context *c, td_map *loaded, const char *description) {
    td_tensor *x = td_map_find(loaded, description);
    if (x) return x;
    char view[16] = "", dtype_name[16] = "";
    int file = 0;
    sscanf(description, "%15[^:]:%15[^:]:%n", view, dtype_name, &file);
    td_dtype dtype = TD_F32;
    while (dtype < TD_BOOL && strcmp(td_dtype_name(dtype), dtype_name) != 0)
        dtype++;
    x = td_cast(c, td_load_npy(c, description + file), dtype);
    if (strcmp(view, "transposed") == 0) x = td_transpose(c, td_copy(c, td_transpose(c, x, -2, -1)), -2, -1);
    if (strcmp(view, "repeated") == 0) x = td_expand(c, td_narrow(c, x, 0, 0, 1), td_shape_of(x));
    if (strcmp(view, "stepped") == 0) x = td_slice(c, x, TD_ALL, TD_STEP(TD_END, TD_END, 2));
    return td_map_add(c, loaded, description, x);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Each call makes its result and releases it.
static double seconds_for(td_context *c, request *r, int64_t calls) {
    double start = now();
    for (int64_t i = 0; i < calls; i++) {
        td_scope scope = td_scope_begin(c);
        r->call(c, r);
        td_scope_end(c, scope);
    }
    return now() - start;
}

static void answer(td_context *c, td_generator *generator, td_map *loaded, char *line) {
    request r = {.generator = generator};
    find_op(c, &r, strtok(line, "\t"));
    const char *axis = strtok(NULL, "\t"), *result_file = strtok(NULL, "\t"), *operand;
    double least_seconds = strtod(strtok(NULL, "\t"), NULL);
    for (int i = 0; i < 3 && (operand = strtok(NULL, "\t\n")); i++)
        r.operands[i] = load_operand(c, loaded, operand);
    r.shape = td_shape_of(r.operands[0]);
    r.count = td_count(r.operands[0]);
    r.axis = (int)strtol(axis, NULL, 10);
    if (strcmp(axis, "None") != 0) r.along.axes = TD_AXES(r.axis);
    if (td_error(c)) return;

    if (strcmp(result_file, "-") != 0) td_save_npy(c, result_file, r.call(c, &r));
    int64_t calls = 1;
    while (seconds_for(c, &r, calls) < least_seconds)
        calls *= 2;
    calls = (calls + 3) / 4;
    double seconds[3];
    for (int i = 0; i < 3; i++)
        seconds[i] = seconds_for(c, &r, calls) / (double)calls;
    if (!td_error(c)) printf("%.4g %.4g %.4g\n", seconds[0], seconds[1], seconds[2]);
    td_plan_destroy(c, r.plan);
    td_release(c, r.plan_output);
}

int main(int count, char **arguments) {
    if (count != 2) {
        for (int i = 0; td_element_name(i); i++)
            printf("%s %d\n", td_element_name(i), td_element_arity(td_element_name(i)));
        return 0;
    }
    td_context *c = td_context_create((td_context_options){.threads = (int)strtol(arguments[1], NULL, 10)});
    td_generator *generator = td_generator_create(c, 0);
    td_map *loaded = td_map_create(c);
    for (char line[16384]; !td_error(c) && fgets(line, sizeof line, stdin); fflush(stdout)) {
        td_scope scope = td_scope_begin(c);
        answer(c, generator, loaded, line);
        td_scope_end(c, scope);
    }

    bool failed = td_error(c);
    if (failed) fprintf(stderr, "treadle_ops: %s\n", td_error_message(c));
    td_map_destroy(c, loaded);
    td_generator_destroy(c, generator);
    td_context_destroy(c);
    return failed;
}
