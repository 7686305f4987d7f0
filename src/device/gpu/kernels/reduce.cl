// Reductions, in f64 or 64-bit integers. A crew folds a part of one result's elements. Where there are
// several parts, each leaves its value and position in `parts`, [2, parts, results], and a second launch
// folds those.
#include "reduce.h"
#include "values.cl"
#include "walk.cl"

#define NO_POSITION ((int64_t)(~(word)0 >> 1))

typedef struct partial {
    word value;
    int64_t position;
} partial;

static inline partial nothing_yet(int fold, int dtype) {
    bool largest = fold == REDUCE_MAX || fold == REDUCE_ARGMAX;
    double start = fold <= REDUCE_PRODUCT ? fold == REDUCE_PRODUCT : largest ? -INFINITY : INFINITY;
    partial p = {convert(bits_of_double(start), TD_F64, dtype), NO_POSITION};
    return p;
}

// A NaN beats any number.
static inline bool beats(bool largest, int dtype, word a, word b) {
    double x = double_of_bits(a), y = double_of_bits(b);
    if (dtype == TD_F64) return y == y && !(largest ? x <= y : x >= y);
    if (dtype == TD_I64) return largest ? (int64_t)a > (int64_t)b : (int64_t)a < (int64_t)b;
    return largest ? a > b : a < b;
}

static inline partial joined(int fold, int dtype, partial a, partial b) {
    if (fold > REDUCE_PRODUCT) {
        bool largest = fold == REDUCE_MAX || fold == REDUCE_ARGMAX;
        if (beats(largest, dtype, a.value, b.value)) return a;
        return beats(largest, dtype, b.value, a.value) || b.position < a.position ? b : a;
    }
    double x = double_of_bits(a.value), y = double_of_bits(b.value);
    if (dtype == TD_F64)
        a.value = bits_of_double(fold == REDUCE_PRODUCT ? x * y : x + y);
    else
        a.value = fold == REDUCE_PRODUCT ? a.value * b.value : a.value + b.value;
    return a;
}

static inline word term(int fold, int dtype, word x, double centre) {
    double real = double_of_bits(x);
    if (fold == REDUCE_DEVIATIONS) return bits_of_double((real - centre) * (real - centre));
    if (fold != REDUCE_ABSOLUTE_SUM) return x;
    return dtype == TD_F64 ? bits_of_double(fabs(real)) : dtype == TD_I64 && (int64_t)x < 0 ? 0 - x : x;
}

static inline word finished(const folding *f, partial p) {
    if (f->fold >= REDUCE_ARGMAX) return (word)p.position;
    if (f->fold < REDUCE_PRODUCT && f->value_dtype == TD_F64)
        p.value = bits_of_double(double_of_bits(p.value) * (double)f->repeats / f->divisor);
    else if (f->fold < REDUCE_PRODUCT)
        p.value *= (word)f->repeats;
    return convert(p.value, f->value_dtype, f->y_dtype);
}

// Without x it reads `parts`, and without y it writes them.
KERNEL void reduce(BUFFER(x), BUFFER(centres), BUFFER(y), BUFFER(parts), int64_t part_count, walk kept,
                   walk folded, folding f) {
    SHARED partial room[GROUP_THREADS];
    member m = join_crew(f.sharing);
    bool works = m.line < f.sharing.lines;
    offsets at = walk_offsets(&kept, works ? m.line : 0);
    int64_t results = f.sharing.lines, positions = part_count * results;
    int64_t first = GROUP_Y * f.part_length, end = works ? smaller(first + f.part_length, f.elements) : 0;
    double centre = PRESENT(centres) ? DATA(double, centres)[at.of[2]] : 0;

    partial so_far = nothing_yet(f.fold, f.value_dtype), next;
    for (int64_t i = first + m.number; i < end; i += f.sharing.size) {
        if (PRESENT(x)) {
            word element = load_word(DATA(char, x), f.x_dtype, at.of[0] + walk_offsets(&folded, i).of[0]);
            if (f.element_dtype == TD_BOOL) element = convert(element, f.x_dtype, TD_BOOL);
            next.value =
                term(f.fold, f.value_dtype, convert(element, f.element_dtype, f.value_dtype), centre);
            next.position = i;
        } else {
            next.value = DATA(word, parts)[i * results + m.line];
            next.position = DATA(int64_t, parts)[positions + i * results + m.line];
        }
        so_far = joined(f.fold, f.value_dtype, so_far, next);
    }
    room[m.slot] = so_far;
    for (int step = f.sharing.size / 2; step > 0; step /= 2) {
        BARRIER();
        if (m.number < step) room[m.slot] = joined(f.fold, f.value_dtype, room[m.slot], room[m.slot + step]);
    }
    if (works && m.number == 0) {
        if (PRESENT(y)) {
            store_word(DATA(char, y), f.y_dtype, at.of[1], finished(&f, room[m.slot]));
        } else {
            DATA(word, parts)[GROUP_Y * results + m.line] = room[m.slot].value;
            DATA(int64_t, parts)[positions + GROUP_Y * results + m.line] = room[m.slot].position;
        }
    }
}
