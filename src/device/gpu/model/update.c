// The optimiser's two passes over a parameter, whose operands are all contiguous.
#include "device/gpu/model/model.h"

static int pack_for_all(const operand *operands, int count) {
    for (const operand *o = operands; o < operands + count; o++)
        if (o->layout &&
            (layout_count(o->layout) % 4 != 0 || (uintptr_t)operand_data(o) % (4 * sizeof(float)) != 0))
            return 1;
    return 4;
}

// Enough elements for each thread that a group's fixed costs do not count, and enough groups to fill a GPU.
static gpu_grid grid_for(int64_t count) {
    return (gpu_grid){clamped(divide_up(count, 16 * GROUP_THREADS), 1, 2048)};
}

void gpu_squares(gpu *g, const launch *l) {
    const operand *x = &l->inputs[0], *total = &l->outputs[0];
    int64_t count = layout_count(x->layout);
    gpu_grid grid = grid_for(count);
    char *sums = grid.x > 1 ? gpu_scratch(g, grid.x * (int64_t)sizeof(float)) : operand_data(total);
    GPU_LAUNCH(g, gpu_kernel_in(g, "update", "add_up", "PACK=%d", pack_for_all(x, 1)), grid, BUFFER(sums),
               OPERAND(x), INT64(count), INT32(true));
    if (grid.x > 1)
        GPU_LAUNCH(g, gpu_kernel_in(g, "update", "add_up", "PACK=1"), (gpu_grid){1}, OPERAND(total),
                   BUFFER(sums), INT64(grid.x), INT32(false));
}

void gpu_update(gpu *g, const launch *l) {
    const update_options *o = l->options;
    const operand *gradient = &l->inputs[0], *out = l->outputs;
    int64_t count = layout_count(gradient->layout);
    int pack = (int)smaller(pack_for_all(gradient, 1), pack_for_all(out, 3));
    GPU_LAUNCH(g, gpu_kernel_in(g, "update", "update", "PACK=%d", pack), grid_for(count), OPERAND(&out[0]),
               OPERAND(&out[1]), OPERAND(&out[2]), OPERAND(gradient), INT64(count), OPERAND(&l->inputs[1]),
               DOUBLE(o->beta1), DOUBLE(o->beta2), FLOAT(o->epsilon), DOUBLE(o->weight_decay),
               BUFFER(gpu_fault_flag(g)));
}
