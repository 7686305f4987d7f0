// The two ends of a product that convolves: telling the tiles where its windows lie, and running
// its epilogue on a result whose rows span several axes.
#pragma once

#include "device/cpu/tilings/tiling.h"

#define find_window_starts ISA(find_window_starts)
#define find_line_starts ISA(find_line_starts)
#define find_window_runs ISA(find_window_runs)
#define foresee_results ISA(foresee_results)
#define finish_windows ISA(finish_windows)

// Where the first window of a group begins.
static inline void *windows_data(const launch *l, int64_t group) {
    const layout *a = l->inputs[0].layout, *b = l->inputs[1].layout;
    int64_t channel = group ? group * (a->sizes[a->rank - 1] / b->sizes[0]) : 0;
    return (char *)operand_data(l->inputs) + channel * a->strides[a->rank - 1] * dtype_size(a->dtype);
}

// What windows_tiling takes: these rows' panels, and the runs of this depth, at most one more than it is
// deep.
void find_window_starts(const launch *l, share rows, int64_t *starts);
void find_window_runs(const launch *l, int64_t group, share depth, window_run *runs);

// The starts of only the first window of each of these lines along the last axis.
void find_line_starts(const launch *l, share numbers, int64_t *starts);

// Adds what finish_windows will touch to the lookahead, and returns its count of cache lines.
int64_t foresee_results(const launch *l, int64_t group, share rows, share columns, lookahead *ahead);

// Runs the epilogue on the sums of these rows and of these columns of a group.
void finish_windows(const launch *l, int64_t group, matrix sums, share rows, share columns, void *scratch);
