// The primitives on floats. Included once for each dtype, with TYPE as its name and BITS as its width.
#include "device/cpu/element/float_instructions.h"

INLINE NUMBER TYPED(exp)(NUMBER x) {
    return LIBRARY_1(exp, u10, x);
}

INLINE NUMBER TYPED(exp2)(NUMBER x) {
    return LIBRARY_1(exp2, u10, x);
}

INLINE NUMBER TYPED(expm1)(NUMBER x) {
    return LIBRARY_1(expm1, u10, x);
}

INLINE NUMBER TYPED(log)(NUMBER x) {
    return LIBRARY_1(log, u10, x);
}

INLINE NUMBER TYPED(log2)(NUMBER x) {
    return LIBRARY_1(log2, u10, x);
}

INLINE NUMBER TYPED(log10)(NUMBER x) {
    return LIBRARY_1(log10, u10, x);
}

INLINE NUMBER TYPED(sin)(NUMBER x) {
    return LIBRARY_1(sin, u35, x);
}

INLINE NUMBER TYPED(cos)(NUMBER x) {
    return LIBRARY_1(cos, u35, x);
}

INLINE NUMBER TYPED(tan)(NUMBER x) {
    return LIBRARY_1(tan, u35, x);
}

INLINE NUMBER TYPED(arcsin)(NUMBER x) {
    return LIBRARY_1(asin, u35, x);
}

INLINE NUMBER TYPED(arccos)(NUMBER x) {
    return LIBRARY_1(acos, u35, x);
}

INLINE NUMBER TYPED(arctan)(NUMBER x) {
    return LIBRARY_1(atan, u35, x);
}

INLINE NUMBER TYPED(erf)(NUMBER x) {
    return LIBRARY_1(erf, u10, x);
}

INLINE NUMBER TYPED(erfc)(NUMBER x) {
    return LIBRARY_1(erfc, u15, x);
}

INLINE NUMBER TYPED(arctan2)(NUMBER y, NUMBER x) {
    return LIBRARY_2(atan2, u35, y, x);
}

INLINE NUMBER TYPED(power)(NUMBER a, NUMBER b) {
    return LIBRARY_2(pow, u10, a, b);
}

INLINE NUMBER TYPED(fmod)(NUMBER a, NUMBER b) {
    return TYPED(by_lanes)(LIBM(fmod), a, b);
}

INLINE NUMBER TYPED(normal_below)(NUMBER x) {
    return (SCALAR)0.5 * TYPED(erfc)(x * (SCALAR)-M_SQRT1_2);
}

#undef TYPE
#undef BITS
