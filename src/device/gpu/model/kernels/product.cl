// Matrix products of any strides, a tile of sums to a group. Those of 64 bits have no addends.
//
// CUDA variant: BANDS=4
#define PACK 1
#include "product_parts.cl"
#include "tiles.cl"

enum { PITCH = SLICE + 4 }; // which puts the lines that threads read together in different banks

// One slice of `lines` rows of m, with zeros past its edges. Neighbouring threads read neighbouring elements.
INLINE void load_slice(LOCAL number *tile, int lines, GLOBAL const char *data, matrix_layout m, int64_t first,
                       int64_t lines_left, int depth, bool rounded) {
    enum { MOST = TILE_COLUMNS * SLICE / TILE_THREADS };
    bool along_depth = m.column_stride == 1;
    int count = lines * SLICE / TILE_THREADS;
    int line = along_depth ? THREAD / SLICE : THREAD % lines,
        line_step = along_depth ? TILE_THREADS / SLICE : 0;
    int at = along_depth ? THREAD % SLICE : THREAD / lines, step = along_depth ? 0 : TILE_THREADS / lines;
    int64_t own = line * m.row_stride + at * m.column_stride,
            stride = line_step * m.row_stride + step * m.column_stride;

    int64_t indices[MOST];
    bool exists[MOST];
    number x[MOST];
    UNROLLED for (int i = 0; i < count; i++) {
        exists[i] = line + i * line_step < lines_left && at + i * step < depth;
        indices[i] = first + (exists[i] ? own + i * stride : 0);
    }
#if BITS == 32
    load_packs(x, data, (int)m.dtype, indices, count);
    UNROLLED for (int i = 0; i < count; i++) x[i] = round_if(rounded, x[i]);
#else
    UNROLLED for (int i = 0; i < count; i++) x[i] = ((GLOBAL const number *)data)[indices[i]];
#endif
    UNROLLED for (int i = 0; i < count; i++) tile[(line + i * line_step) * PITCH + at + i * step] =
        exists[i] ? x[i] : 0;
}

KERNEL void multiply(BUFFER(a), BUFFER(b), PRODUCT_ENDING) {
    SHARED number left[TILE_ROWS * PITCH], right[TILE_COLUMNS * PITCH];
    corner c = group_corner(&p, TILE_ROWS, TILE_COLUMNS);
    matrix_layout turned = {p.b.batch_stride, p.b.column_stride, p.b.row_stride, p.b.dtype};
    number totals[CELLS], sums[CELLS];
    FOR_CELLS(cell)
        totals[cell] = sums[cell] = 0;

    for (int64_t done = 0, at = 0; done < p.depth; done += SLICE) {
        int depth = (int)smaller(p.depth - at, SLICE);
        load_slice(left, TILE_ROWS, DATA(char, a), p.a, element_at(p.a, c, c.row, at), p.rows - c.row, depth,
                   p.rounded);
        load_slice(right, TILE_COLUMNS, DATA(char, b), turned, element_at(turned, c, c.column, at),
                   p.columns - c.column, depth, p.rounded);
        BARRIER();
        multiply_tiles(sums, left, PITCH, right, PITCH, 1, depth, p.rounded);
        at += STRANDS * SLICE;
        if (at >= p.depth) { // on to the next strand
            at = at % (STRANDS * SLICE) + SLICE;
            FOR_CELLS(cell)
                totals[cell] += sums[cell], sums[cell] = 0;
        }
        BARRIER();
    }

    FOR_CELLS(cell) {
#if BITS == 32
        finish_sum(ENDING, c, cell_row(cell), cell_column(cell), totals[cell]);
#else
        int64_t row = c.row + cell_row(cell), column = c.column + cell_column(cell);
        if (row < p.rows && column < p.columns)
            DATA(number, out)[element_at(p.out, c, row, column)] = totals[cell];
#endif
    }
}
