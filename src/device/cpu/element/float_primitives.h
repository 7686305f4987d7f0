// The primitives on floats. Included once for each dtype, with TYPE as its name and BITS as its width.
// The f32 polynomials are minimax fits over the reduced range, and the f64 ones Taylor series.
#include "device/cpu/element/float_instructions.h"

#ifndef FMA
#define FMA(a, b, c) TYPED(fma)(a, b, c)
#define POLYNOMIAL(x, terms) TYPED(polynomial)(x, terms, LENGTH(terms))
#define FRACTION_BITS BY_WIDTH(23, 52)
#define EXPONENT_BIAS BY_WIDTH(127, 1023)

// Adding this rounds a small number to an integer, which is then the sum's low bits.
#define SHIFTER CONSTANT(BY_WIDTH(0x1.8p23f, 0x1.8p52))

// log(2) in two parts. The first is short enough that its product with an exponent is exact.
#define LOG_2_HIGH CONSTANT(BY_WIDTH(0x1.62e4p-1f, 0x1.62e42feep-1))
#define LOG_2_LOW CONSTANT(BY_WIDTH(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33))
#endif

// terms[0] + terms[1] x + ...
INLINE NUMBER TYPED(polynomial)(NUMBER x, const SCALAR *terms, int count) {
    NUMBER sum = CONSTANT(terms[count - 1]);
    UNROLLED for (int i = count - 2; i >= 0; i--) sum = FMA(sum, x, CONSTANT(terms[i]));
    return sum;
}

INLINE NUMBER TYPED(power_of_two)(TRUTH n) {
    return (NUMBER)((n + EXPONENT_BIAS) << FRACTION_BITS);
}

// x * 2^n, given n + SHIFTER. Two steps reach the denormals and infinity.
INLINE NUMBER TYPED(scaled)(NUMBER x, NUMBER shifted) {
#if X86_BYTES == 64
    return X86(scalef)(x, shifted - SHIFTER);
#else
    TRUTH n = (TRUTH)shifted - (TRUTH)SHIFTER, half = n >> 1;
    return x * TYPED(power_of_two)(half) * TYPED(power_of_two)(n - half);
#endif
}

#if BITS == 32
static const float exp_terms_f32[] = {0.49999994f, 0.166665211f, 0.0416682661f, 0.0083686756f, 0.0013820742f};
#else
static const double exp_terms_f64[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                       1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                       1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
#endif

// (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2.
INLINE NUMBER TYPED(exp_rest)(NUMBER r) {
    return POLYNOMIAL(r, TYPED(exp_terms));
}

INLINE NUMBER TYPED(exp_near_zero)(NUMBER r) {
    return FMA(FMA(TYPED(exp_rest)(r), r, CONSTANT(1)), r, CONSTANT(1));
}

// The r in x = n log(2) + r, and n + SHIFTER.
INLINE NUMBER TYPED(exp_reduced)(NUMBER x, NUMBER *shifted) {
    *shifted = FMA(x, CONSTANT((SCALAR)M_LOG2E), SHIFTER);
    NUMBER n = *shifted - SHIFTER;
    return FMA(n, -LOG_2_LOW, FMA(n, -LOG_2_HIGH, x));
}

INLINE NUMBER TYPED(exp)(NUMBER x) {
    NUMBER shifted,
        r = TYPED(exp_reduced)(TYPED(limited)(x, BY_WIDTH(-128, -800), BY_WIDTH(89, 710)), &shifted);
    return TYPED(scaled)(TYPED(exp_near_zero)(r), shifted);
}

INLINE NUMBER TYPED(exp2)(NUMBER x) {
    x = TYPED(limited)(x, BY_WIDTH(-184, -1150), BY_WIDTH(129, 1025));
    NUMBER shifted = x + SHIFTER;
    return TYPED(scaled)(TYPED(exp_near_zero)((x - (shifted - SHIFTER)) * (SCALAR)M_LN2), shifted);
}

// 2^n expm1(r) + 2^n - 1, at half size since 2^n itself may overflow.
INLINE NUMBER TYPED(expm1)(NUMBER x) {
    NUMBER shifted, r = TYPED(exp_reduced)(TYPED(limited)(x, -40, BY_WIDTH(89, 710)), &shifted);
    NUMBER half = TYPED(power_of_two)((TRUTH)shifted - (TRUTH)SHIFTER - 1);
    NUMBER result = 2 * FMA(FMA(r * r, TYPED(exp_rest)(r), r), half, half - (SCALAR)0.5);
    return WHERE(TYPED(abs)(x) < (SCALAR)0x1p-60, x, result);
}

// Set where x is not positive, normal and finite.
INLINE TRUTH TYPED(is_unusual)(NUMBER x) {
    typedef VECTOR_OF(BY_WIDTH(uint32_t, uint64_t), COUNT) bits;
    bits least = (bits)CONSTANT(BY_WIDTH(0x1p-126f, 0x1p-1022));
    return (bits)x - least >= (bits)CONSTANT(INFINITY) - least;
}

// m - 1 and n, where a usual x is m 2^n and m is within a factor of sqrt(2) of 1.
INLINE NUMBER TYPED(split_exponent)(NUMBER x, NUMBER *n) {
    TRUTH exponent = ((TRUTH)x - (TRUTH)CONSTANT((SCALAR)M_SQRT1_2)) >> FRACTION_BITS;
    *n = BY_WIDTH(__builtin_convertvector(exponent, NUMBER), (NUMBER)(exponent + (TRUTH)SHIFTER) - SHIFTER);
    return (NUMBER)((TRUTH)x - (exponent << FRACTION_BITS)) - 1;
}

#if BITS == 32
INLINE NUMBER log_near_one_f32(NUMBER f) {
    static const float terms[] = {-0.499999881f, 0.333333254f, -0.250016004f, 0.200019985f,  -0.166087568f,
                                  0.141812652f,  -0.13244839f, 0.129081726f,  -0.0762190744f};
    return FMA(f * f, POLYNOMIAL(f, terms), f);
}
#else
// log(1 + f) is 2 arctanh(s), whose first term 2 s is f - s f.
INLINE NUMBER log_near_one_f64(NUMBER f) {
    static const double terms[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                   2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    NUMBER s = f / (2 + f);
    return FMA(s, FMA(s * s, POLYNOMIAL(s * s, terms), -f), f);
}
#endif

// log(m), and n. If x is not positive and finite, its logarithm takes the place of log(m).
INLINE NUMBER TYPED(log_reduced)(NUMBER x, NUMBER *n) {
    TRUTH unusual = TYPED(is_unusual)(x);
    if (__builtin_expect(!any_set((mask_32)unusual), 1))
        return TYPED(log_near_one)(TYPED(split_exponent)(x, n));
    NUMBER log_m = TYPED(log_near_one)(TYPED(split_exponent)(WHERE(unusual, x * (SCALAR)0x1p64, x), n));
    *n -= WHERE(unusual, CONSTANT(64), CONSTANT(0));
    return WHERE(x > 0, WHERE(x < INFINITY, log_m, x), WHERE(x == 0, CONSTANT(-INFINITY), CONSTANT(NAN)));
}

INLINE NUMBER TYPED(log)(NUMBER x) {
    NUMBER n, log_m = TYPED(log_reduced)(x, &n);
    return FMA(n, LOG_2_HIGH, FMA(n, LOG_2_LOW, log_m));
}

INLINE NUMBER TYPED(log2)(NUMBER x) {
    NUMBER n, log_m = TYPED(log_reduced)(x, &n);
    return FMA(log_m, CONSTANT((SCALAR)M_LOG2E), n);
}

INLINE NUMBER TYPED(log10)(NUMBER x) {
    NUMBER n, log_m = TYPED(log_reduced)(x, &n);
    NUMBER high = CONSTANT(BY_WIDTH(0x1.344p-2f, 0x1.34413509f6p-2)); // log10(2), in two parts
    NUMBER low = CONSTANT(BY_WIDTH(0x1.3509f8p-18f, 0x1.9fef311f12b36p-42));
    return FMA(n, high, FMA(log_m, CONSTANT((SCALAR)M_LOG10E), n * low));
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

INLINE NUMBER TYPED(arctan2)(NUMBER y, NUMBER x) {
    return LIBRARY_2(atan2, u35, y, x);
}

// With a true FMA the remainder is exact while the quotient is short. That may have been rounded up by one.
INLINE NUMBER TYPED(fmod)(NUMBER a, NUMBER b) {
    NUMBER size = TYPED(abs)(b), q = TYPED(trunc)(TYPED(abs)(a) / size), r = FMA(-q, size, TYPED(abs)(a));
    bool is_easy = HAS_FMA && !any_set((mask_32) ~((q < BY_WIDTH(0x1p23f, 0x1p52)) & (size < INFINITY)));
    return is_easy ? TYPED(copysign)(WHERE(r < 0, r + size, r), a) : TYPED(by_lanes)(LIBM(fmod), a, b);
}

#if BITS == 32 && HAS_FMA
// sin(x - turns * pi), for x within a quarter circle of that, negated if `shifted` holds an odd number.
INLINE NUMBER sin_beside(NUMBER x, NUMBER turns, NUMBER shifted) {
    static const float terms[] = {-0.166666672f, 0.00833335053f, -0.000198430978f, 2.76275455e-06f,
                                  -2.55160426e-08f};
    NUMBER r = FMA(turns, CONSTANT(-0x1.921fb6p1f), x);
    r = FMA(turns, CONSTANT(0x1.ee59dap-49f), FMA(turns, CONSTANT(0x1.777a5cp-24f), r));
    return (NUMBER)((TRUTH)FMA(r * r * r, POLYNOMIAL(r * r, terms), r) ^ (TRUTH)shifted << 31);
}

INLINE NUMBER sin_f32(NUMBER x) {
    NUMBER shifted = FMA(x, CONSTANT((float)M_1_PI), SHIFTER);
    NUMBER near = WHERE(x == 0, x, sin_beside(x, shifted - SHIFTER, shifted));
    TRUTH far = abs_f32(x) > 0x1p15f;
    return __builtin_expect(any_set(far), 0) ? WHERE(far, LIBRARY_1(sin, u10, x), near) : near;
}

INLINE NUMBER cos_f32(NUMBER x) {
    NUMBER shifted = FMA(x, CONSTANT((float)M_1_PI), CONSTANT(0.5f)) + SHIFTER;
    NUMBER near = sin_beside(x, shifted - SHIFTER - 0.5f, shifted);
    TRUTH far = abs_f32(x) > 0x1p15f;
    return __builtin_expect(any_set(far), 0) ? WHERE(far, LIBRARY_1(cos, u10, x), near) : near;
}
#else
INLINE NUMBER TYPED(sin)(NUMBER x) {
    return LIBRARY_1(sin, u35, x);
}

INLINE NUMBER TYPED(cos)(NUMBER x) {
    return LIBRARY_1(cos, u35, x);
}
#endif

#include "device/cpu/element/error_functions.h"
#include "device/cpu/element/power.h"

#undef TYPE
#undef BITS
