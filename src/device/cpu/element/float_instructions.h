// The float operations that are one instruction on most machines, and the way to SLEEF's functions.
// Included once for each dtype, by float_primitives.h.
#include "device/cpu/element/lanes.h"

#undef BY_WIDTH
#undef X86
#undef NEON
#undef SLEEF
#if BITS == 32
#define BY_WIDTH(f32, f64) f32
#else
#define BY_WIDTH(f32, f64) f64
#endif

// SLEEF's "finz" functions give a lane the same bits whatever the other lanes hold.
#if X86_BYTES == 64
#define X86(name) BY_WIDTH(_mm512_##name##_ps, _mm512_##name##_pd)
#define SLEEF(name, ulps)                                                                                    \
    BY_WIDTH(Sleef_finz_##name##f16_##ulps##avx512f, Sleef_finz_##name##d8_##ulps##avx512f)
#elif X86_BYTES == 32
#define X86(name) BY_WIDTH(_mm256_##name##_ps, _mm256_##name##_pd)
#define SLEEF(name, ulps) BY_WIDTH(Sleef_finz_##name##f8_##ulps##avx2, Sleef_finz_##name##d4_##ulps##avx2)
#elif !defined(ISA_GENERIC_BYTES)
#define NEON(name) BY_WIDTH(name##q_f32, name##q_f64)
#define SLEEF(name, ulps)                                                                                    \
    BY_WIDTH(Sleef_finz_##name##f4_##ulps##advsimd, Sleef_finz_##name##d2_##ulps##advsimd)
#endif

#ifndef LIBM
#define LIBM(name) BY_WIDTH(name##f, name)
#ifdef ISA_GENERIC_BYTES
#define HAS_FMA 0
#define LIBRARY_1(name, ulps, x) TYPED(by_lane)(LIBM(name), x)
#define LIBRARY_2(name, ulps, a, b) TYPED(by_lanes)(LIBM(name), a, b)
#else
#define HAS_FMA 1
#define LIBRARY_1(name, ulps, x) SLEEF(name, ulps)(x)
#define LIBRARY_2(name, ulps, a, b) SLEEF(name, ulps)(a, b)
#endif
#endif

INLINE NUMBER TYPED(by_lane)(SCALAR (*function)(SCALAR), NUMBER x) {
    for (int i = 0; i < COUNT; i++)
        x[i] = function(x[i]);
    return x;
}

INLINE NUMBER TYPED(by_lanes)(SCALAR (*function)(SCALAR, SCALAR), NUMBER a, NUMBER b) {
    for (int i = 0; i < COUNT; i++)
        a[i] = function(a[i], b[i]);
    return a;
}

INLINE NUMBER TYPED(copysign)(NUMBER a, NUMBER b) {
    return WHERE((TRUTH)CONSTANT(-0.0f), b, a);
}

INLINE NUMBER TYPED(abs)(NUMBER x) {
    return (NUMBER)((TRUTH)x & ~(TRUTH)CONSTANT(-0.0f));
}

// Rounded once, except in plain C.
INLINE NUMBER TYPED(fma)(NUMBER a, NUMBER b, NUMBER c) {
#if defined(X86)
    return X86(fmadd)(a, b, c);
#elif defined(NEON)
    return NEON(vfma)(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE NUMBER TYPED(sqrt)(NUMBER x) {
#if defined(X86)
    return X86(sqrt)(x);
#elif defined(NEON)
    return NEON(vsqrt)(x);
#else
    return TYPED(by_lane)(LIBM(sqrt), x);
#endif
}

// x held within the limits. A NaN stays.
INLINE NUMBER TYPED(limited)(NUMBER x, SCALAR low, SCALAR high) {
#if defined(X86)
    return X86(min)(CONSTANT(high), X86(max)(CONSTANT(low), x));
#elif defined(NEON)
    return NEON(vmin)(CONSTANT(high), NEON(vmax)(CONSTANT(low), x));
#else
    return WHERE(x < low, CONSTANT(low), WHERE(x > high, CONSTANT(high), x));
#endif
}

#undef ROUNDED
#if X86_BYTES == 64
#define ROUNDED(x, mode, neon, libm) X86(roundscale)(x, mode | _MM_FROUND_NO_EXC)
#elif X86_BYTES == 32
#define ROUNDED(x, mode, neon, libm) X86(round)(x, mode | _MM_FROUND_NO_EXC)
#elif defined(NEON)
#define ROUNDED(x, mode, neon, libm) NEON(neon)(x)
#else
#define ROUNDED(x, mode, neon, libm) TYPED(by_lane)(LIBM(libm), x)
#endif

INLINE NUMBER TYPED(floor)(NUMBER x) {
    return ROUNDED(x, _MM_FROUND_TO_NEG_INF, vrndm, floor);
}

INLINE NUMBER TYPED(ceil)(NUMBER x) {
    return ROUNDED(x, _MM_FROUND_TO_POS_INF, vrndp, ceil);
}

INLINE NUMBER TYPED(trunc)(NUMBER x) {
    return ROUNDED(x, _MM_FROUND_TO_ZERO, vrnd, trunc);
}

INLINE NUMBER TYPED(round)(NUMBER x) {
    return ROUNDED(x, _MM_FROUND_TO_NEAREST_INT, vrndn, rint);
}
