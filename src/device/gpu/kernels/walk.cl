// Finding elements along the host's walks, and a thread's place in its crew.
#include "crews.h"

// As in device/walk.h.
typedef struct walk_axis {
    int64_t size, strides[WALK_OPERANDS];
} walk_axis;

typedef struct walk {
    int32_t rank;
    walk_axis axes[TD_MAX_RANK];
} walk;

typedef struct offsets {
    int64_t of[WALK_OPERANDS];
} offsets;

static inline offsets walk_offsets(const walk *w, int64_t position) {
    offsets at = {{0, 0, 0}};
    for (int axis = w->rank - 1; axis >= 0; axis--) {
        int64_t index = position;
        if (axis > 0) position /= w->axes[axis].size, index -= position * w->axes[axis].size;
        for (int i = 0; i < WALK_OPERANDS; i++)
            at.of[i] += index * w->axes[axis].strides[i];
    }
    return at;
}

typedef struct member {
    int64_t line; // which may be past the last, and the thread then only keeps the barriers
    int number;   // in its crew
    int slot;     // in the group's memory, where a crew's are adjacent
} member;

static inline member join_crew(crews c) {
    int each = THREADS / c.size, crew = c.interleaved ? THREAD % each : THREAD / c.size;
    member m = {GROUP_X * each + crew, c.interleaved ? THREAD / each : THREAD % c.size, 0};
    m.slot = crew * c.size + m.number;
    return m;
}
