// Packing a weight matrix once for inference, and reading rows of a table, packed or not.
#include "device/cpu/kernels/rows.h"
#include "device/cpu/tilings/tiling.h"

static kernel_needs copy_needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){.bytes = 8 * (double)layout_count(l->outputs[0].layout)};
}

static void encode_run(worker *w, const launch *l) {
    const tiling *t = &ISA(f32_tiling);
    const int64_t *sizes = l->inputs[0].layout->sizes;
    share rows = team_share(w->team, sizes[0], t->width[RIGHT]);
    if (rows.first < rows.end)
        t->pack[RIGHT](panels_at(t, RIGHT, encoded_panels(l->outputs[0].buffer, sizes[1]), rows.first, 0),
                       matrix_at(operand_matrix(&l->inputs[0]), rows.first, 0), rows.end - rows.first,
                       sizes[1]);
}

const cpu_kernel ISA(encode_kernel) = {copy_needs, encode_run};

static void rows_run(worker *w, const launch *l) {
    const tiling *t = &ISA(f32_tiling);
    const int64_t *sizes = l->inputs[0].layout->sizes, width = t->width[RIGHT];
    const int32_t *ids = operand_data(&l->inputs[1]);
    panels packed = encoded_panels(l->inputs[0].buffer, sizes[1]);
    share rows = team_share(w->team, l->outputs[0].layout->sizes[0], 1);
    for (int64_t row = rows.first; row < rows.end; row++) {
        int64_t id = ids ? ids[row] : row;
        if (id < 0 || id >= sizes[0]) {
            cpu_fault(w, "embedding: id %lld is outside a table of %lld rows", (long long)id,
                      (long long)sizes[0]);
            continue;
        }
        float *to = matrix_row(operand_matrix(&l->outputs[0]), row);
        if (l->inputs[0].encoding == ENCODING_PLAIN) {
            memcpy(to, matrix_row(operand_matrix(&l->inputs[0]), id), (size_t)sizes[1] * sizeof(float));
            continue;
        }
        const float *from = (const float *)panels_at(t, RIGHT, packed, id, 0).data + id % width;
        for (int64_t i = 0; i < sizes[1]; i++)
            to[i] = from[i * width];
    }
}

const cpu_kernel ISA(rows_kernel) = {copy_needs, rows_run};
