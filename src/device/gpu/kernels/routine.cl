// The prelude of a user's kernel, which print_routine.c prints.
#include "elements.cl"

// Where an index leads on an axis. If that is outside a field whose border is zeros, `inside` is cleared.
static inline int64_t bordered(word index, int64_t size, int border, bool *inside) {
    int64_t i = (int64_t)index;
    if (index < (word)size) return i;
    if (border == BORDER_ZERO) *inside = false;
    if (border == BORDER_CLAMP || border == BORDER_ZERO || size == 1) return i < 0 ? 0 : size - 1;
    int64_t period = border == BORDER_WRAP ? size : 2 * size - 2;
    i = (i % period + period) % period;
    return i < size ? i : period - i;
}

static inline int cell(word index, int count) {
    return (int)smaller(larger((int64_t)index, 0), count - 1);
}
