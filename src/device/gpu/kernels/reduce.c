// Reductions. When results are too few to fill the GPU, their elements are cut into parts that the shape
// fixes.
#include "device/gpu/kernels/reduce.h"

#include "device/gpu/lines.h"

enum { ENOUGH_GROUPS = 1024, LEAST_EACH = 32 }; // the second is a thread's elements in a part

void gpu_reduce(gpu *g, const launch *l) {
    const reduce_options *o = l->options;
    td_dtype x = l->inputs[0].layout->dtype, y = l->outputs[0].layout->dtype, element = y == TD_BOOL ? y : x;
    walk kept, folded;
    folding f = {
        .divisor = o->divisor, .fold = o->reduction, .x_dtype = x, .element_dtype = element, .y_dtype = y};
    f.repeats = walk_reduction(&kept, &folded, l);
    f.elements = walk_count(&folded);
    f.value_dtype = dtype_is_float(element) || dtype_is_float(y) ? TD_F64
                    : dtype_is_signed_integer(element)           ? TD_I64
                                                                 : TD_U64;
    int64_t results = walk_count(&kept);
    f.sharing = crews_for(results, f.elements,
                          folded.rank > 0 && walk_interleaves(&kept, &folded.axes[folded.rank - 1]));
    gpu_grid grid = crews_grid(f.sharing);
    int64_t parts = grid.y =
        clamped(f.elements / f.sharing.size / LEAST_EACH, 1, larger(ENOUGH_GROUPS / larger(grid.x, 1), 1));
    f.part_length = divide_up(f.elements, parts);

    gpu_kernel *k = gpu_kernel_in(g, "reduce", "reduce", NULL);
    char *partials = parts > 1 ? gpu_scratch(g, 16 * parts * results) : NULL;
    GPU_LAUNCH(g, k, grid, OPERAND(&l->inputs[0]), OPERAND(&l->inputs[1]),
               BUFFER(partials ? NULL : operand_data(l->outputs)), BUFFER(partials), INT64(parts),
               STRUCT(kept), STRUCT(folded), STRUCT(f));
    if (!partials) return;
    f.sharing = crews_for(results, parts, true);
    f.elements = f.part_length = parts;
    GPU_LAUNCH(g, k, crews_grid(f.sharing), BUFFER(NULL), BUFFER(NULL), OPERAND(l->outputs), BUFFER(partials),
               INT64(parts), STRUCT(kept), STRUCT(folded), STRUCT(f));
}
