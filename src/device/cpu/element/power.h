// Powers. Included once for each float dtype, by float_primitives.h.
// exp magnifies the error of b log(a), so that is formed as the unrounded sum of a high and a low part.

typedef struct TYPED(parts) {
    NUMBER high, low;
} TYPED(parts);

// `a` is 0, or the larger.
INLINE TYPED(parts) TYPED(exact_sum)(NUMBER a, NUMBER b) {
    NUMBER sum = a + b;
    return (TYPED(parts)){sum, (a - sum) + b};
}

INLINE TYPED(parts) TYPED(exact_product)(NUMBER a, NUMBER b) {
    NUMBER product = a * b;
    return (TYPED(parts)){product, FMA(a, b, -product)};
}

// For a usual x. log(1 + f) is 2 s + 2/3 s^3 + 2/5 s^5 + ..., of which two terms need a low part.
INLINE TYPED(parts) TYPED(precise_log)(NUMBER x) {
    static const SCALAR terms[] = {2. / 5,  2. / 7,  2. / 9,  2. / 11, 2. / 13, 2. / 15,
                                   2. / 17, 2. / 19, 2. / 21, 2. / 23, 2. / 25};
    NUMBER n, f = TYPED(split_exponent)(x, &n), inverse = 1 / (2 + f), s = f * inverse, twice = s + s;
    NUMBER s_low = FMA(-s, f, f - twice) * inverse;

    NUMBER two_thirds = CONSTANT((SCALAR)(2. / 3)),
           remainder = CONSTANT(BY_WIDTH(-0x1.555556p-26f, 0x1.5555555555555p-55));
    TYPED(parts) square = TYPED(exact_product)(s, s), cube = TYPED(exact_product)(square.high, s);
    TYPED(parts) second = TYPED(exact_product)(cube.high, two_thirds);
    NUMBER z = square.high, rest = FMA(FMA(square.low, s, cube.low), two_thirds, second.low);
    rest = FMA(cube.high, FMA(z, TYPED(polynomial)(z, terms, BY_WIDTH(4, 11)), remainder), rest);
    rest = FMA(s_low, FMA(z, CONSTANT(2), CONSTANT(2)), rest);

    TYPED(parts)
    series = TYPED(exact_sum)(twice, second.high), all = TYPED(exact_sum)(n * LOG_2_HIGH, series.high);
    return TYPED(exact_sum)(all.high, FMA(n, LOG_2_LOW, all.low + series.low) + rest);
}

// For a usual a and a finite b. The low part is limited for the sake of a high one that overflows.
INLINE NUMBER TYPED(usual_power)(NUMBER a, NUMBER b) {
    if (!HAS_FMA) return LIBRARY_2(pow, u10, a, b);
    TYPED(parts) log_a = TYPED(precise_log)(a), y = TYPED(exact_product)(b, log_a.high);
    NUMBER shifted,
        r = TYPED(exp_reduced)(TYPED(limited)(y.high, BY_WIDTH(-128, -800), BY_WIDTH(89, 710)), &shifted);
    r += TYPED(limited)(FMA(b, log_a.low, y.low), -0x1p-10f, 0x1p-10f);
    return TYPED(scaled)(TYPED(exp_near_zero)(r), shifted);
}

// The commonest exponents need no logarithm. They and the infinities have at most one bit of fraction.
INLINE NUMBER TYPED(power)(NUMBER a, NUMBER b) {
    TRUTH is_round = ((TRUTH)b & (((int64_t)1 << (FRACTION_BITS - 1)) - 1)) == 0;
    if (!any_set((mask_32)(is_round | (b != b) | TYPED(is_unusual)(a)))) return TYPED(usual_power)(a, b);

    TRUTH root = (b == (SCALAR)0.5) & (a > 0), general = ~((b == 1) | (b == 2) | (b == 3) | root);
    TRUTH unusual = general & (TYPED(is_unusual)(a) | ~(TYPED(abs)(b) < INFINITY));
    NUMBER result = WHERE(b == 1, a, WHERE(b == 2, a * a, a * a * a));
    if (any_set((mask_32)root)) result = WHERE(root, TYPED(sqrt)(a), result);
    if (any_set((mask_32)(general & ~unusual))) result = WHERE(general, TYPED(usual_power)(a, b), result);
    return any_set((mask_32)unusual) ? WHERE(unusual, LIBRARY_2(pow, u10, a, b), result) : result;
}
