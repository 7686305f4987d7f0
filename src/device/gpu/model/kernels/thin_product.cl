// Products of a few rows with a matrix of floats, which go at the speed that the matrix can be read.
// The rows are f32, and neither factor is rounded. With packs, both factors are contiguous along the depth.
//
// CUDA variant: ONE_ROW=1
#include "product_parts.cl"

#ifndef B_DTYPE
#define B_DTYPE TD_F16
#endif

KERNEL void multiply_thin(BUFFER(a), BUFFER(b), PRODUCT_ENDING) {
    SHARED float room[STRAND_ROOM];
    corner c = group_corner(&p, THIN_ROWS, THIN_COLUMNS);
    int64_t column = smaller(c.column + OWN_COLUMN, p.columns - 1);
    float sums[THIN_ROWS];
    FOR_THIN_ROWS(row)
        sums[row] = 0;

    for (int64_t at = OWN_STRAND * SLICE; at < p.depth; at += STRANDS * SLICE) {
        // Past the depth the last pack is read again, so that no load waits on a branch.
        int last = (int)smaller(p.depth - at, SLICE) - PACK;
        int64_t a_step = PACK > 1 ? 1 : p.a.column_stride, b_step = PACK > 1 ? 1 : p.b.row_stride;
        float weights[SLICE];
        UNROLLED for (int i = 0; i < SLICE; i += PACK) load_pack(
            weights + i, DATA(char, b), B_DTYPE, element_at(p.b, c, at, column) + min(i, last) * b_step);

        FOR_THIN_ROWS(row) {
            if (c.row + row >= p.rows) break;
            UNROLLED for (int i = 0; i < SLICE; i += PACK) {
                float x[PACK];
                load_pack(x, DATA(char, a), TD_F32,
                          element_at(p.a, c, c.row + row, at) + min(i, last) * a_step);
                if (i <= last)
                    FOR_PACK(j)
                        sums[row] = fma(x[j], weights[i + j], sums[row]);
            }
        }
    }
    finish_strands(ENDING, c, room, sums);
}
