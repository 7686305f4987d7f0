// What the kernels of matrix products share: finding a group's block of the result, and finishing it.
#include "packs.cl"
#include "product.h"

#define PRODUCT_ENDING BUFFER(out), BUFFER(first_addend), BUFFER(second_addend), product_shape p
#define ENDING DATA(char, out), DATA(char, first_addend), DATA(char, second_addend), &p

typedef struct corner {
    int64_t batch, row, column;
} corner;

// Groups that run together differ in their rows, and so share the weights that they read.
static inline corner group_corner(const product_shape *p, int rows, int columns) {
    int64_t down = (p->rows + rows - 1) / rows, across = (p->columns + columns - 1) / columns;
    corner c = {GROUP_X / down / across, GROUP_X % down * rows, GROUP_X / down % across * columns};
    return c;
}

static inline int64_t element_at(matrix_layout m, corner c, int64_t row, int64_t column) {
    return c.batch * m.batch_stride + row * m.row_stride + column * m.column_stride;
}

static inline void finish_sum(GLOBAL char *out, GLOBAL const char *first, GLOBAL const char *second,
                              const product_shape *p, corner c, int row, int column, float sum) {
    int64_t i = c.row + row, j = c.column + column;
    if (i >= p->rows || j >= p->columns) return;
    if (p->addend_count > 0) sum += ((GLOBAL const float *)first)[element_at(p->addends[0], c, i, j)];
    if (p->addend_count > 1) sum += ((GLOBAL const float *)second)[element_at(p->addends[1], c, i, j)];
    store_float(out, (int)p->out.dtype, element_at(p->out, c, i, j), sum);
}

// In a thin kernel a thread has one strand of one column, and a sum for each row.
#define OWN_COLUMN (THREAD % THIN_COLUMNS)
#define OWN_STRAND (THREAD / THIN_COLUMNS)
#define FOR_THIN_ROWS(row) UNROLLED for (int row = 0; row < (ONE_ROW ? 1 : THIN_ROWS); row++)

#ifndef ONE_ROW
#define ONE_ROW 0
#endif

enum { STRAND_PITCH = (STRANDS + 1) * THIN_COLUMNS, STRAND_ROOM = THIN_ROWS * STRAND_PITCH };

INLINE void finish_strands(GLOBAL char *out, GLOBAL const char *first, GLOBAL const char *second,
                           const product_shape *p, corner c, LOCAL float *room, const float *sums) {
    FOR_THIN_ROWS(row)
        room[row * STRAND_PITCH + THREAD] = sums[row];
    BARRIER();
    int row = THREAD / THIN_COLUMNS;
    if (row >= (ONE_ROW ? 1 : THIN_ROWS)) return;
    float sum = 0;
    for (int strand = 0; strand < STRANDS; strand++)
        sum += room[row * STRAND_PITCH + strand * THIN_COLUMNS + OWN_COLUMN];
    finish_sum(out, first, second, p, c, row, OWN_COLUMN, sum);
}
