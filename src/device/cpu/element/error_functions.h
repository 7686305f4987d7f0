// erf, erfc and the normal distribution. Included once for each float dtype, by float_primitives.h.
// The polynomials are Chebyshev or minimax fits.

// Up to 0.91. The terms are those of erf(x) / x - 1 in x^2.
INLINE NUMBER TYPED(erf_near_zero)(NUMBER x) {
#if BITS == 32
    static const float terms[] = {0.128379151f,   -0.376125097f, 0.112819962f,
                                  -0.0267734211f, 0.005003497f,  -0.000604497502f};
#else
    static const double terms[] = {0.1283791670955126,      -0.3761263890318372,     0.1128379167095344,
                                   -0.02686617064475141,    0.005223977621015836,    -0.0008548326718736958,
                                   0.0001205531966118339,   -1.4925266065053624e-05, 1.6454688832136963e-06,
                                   -1.6270411714780638e-07, 1.4018539715762445e-08,  -8.417527658229224e-10};
#endif
    return FMA(POLYNOMIAL(x * x, terms), x, x);
}

// For a >= 0, erfc(a) is (1 + P(t)) exp(-a^2) / (1 + 2 a), where t = (a - k) / (a + k) lies in [-1, 1).
// What rounding a^2 loses would grow in exp, so it is put back.
INLINE NUMBER TYPED(erfc_of_magnitude)(NUMBER x) {
#if BITS == 32
    static const float terms[] = {0.276978393f,    -0.0927639115f,   -0.166031403f,  0.164053421f,
                                  -0.0542045392f,  -0.00804556518f,  0.00863576043f, 0.00127345517f,
                                  -0.00124995839f, -0.000362295492f, 2.68610928e-05f};
#else
    static const double terms[] = {
        0.2329951186255525,     -0.1396211168405629,     0.01537965210262074,     0.06809705425473732,
        -0.10103906603635213,   0.09373283499679412,     -0.06633036581152939,    0.03716751556249286,
        -0.016197734059115006,  0.005031969755895426,    -0.00075777334141333,    -0.00019925550755614952,
        0.000150622243948303,   -2.4403169244974074e-05, -1.1224789135154701e-05, 5.7178872846321855e-06,
        3.0135049944875397e-07, -8.351619688696847e-07,  6.270727157198311e-08,   1.1534943745754157e-07,
        -7.71541861441783e-09,  -1.3670989863347383e-08, -1.8206098680308682e-09};
#endif
    NUMBER a = TYPED(limited)(TYPED(abs)(x), 0, BY_WIDTH(10.5f, 28)), k = CONSTANT(BY_WIDTH(2, 4));
    NUMBER square = a * a, bell = TYPED(exp)(-square), p = POLYNOMIAL((a - k) / (a + k), terms);
    return FMA(bell, FMA(FMA(-a, a, square), 1 + p, p), bell) / FMA(a, CONSTANT(2), CONSTANT(1));
}

// Without a true FMA, what a^2 loses is not known.
INLINE NUMBER TYPED(erfc)(NUMBER x) {
    if (!HAS_FMA) return LIBRARY_1(erfc, u15, x);
    NUMBER tail = TYPED(erfc_of_magnitude)(x);
    return WHERE(TYPED(abs)(x) < (SCALAR)0.5, 1 - TYPED(erf_near_zero)(x), WHERE(x < 0, 2 - tail, tail));
}

#if BITS == 32
INLINE NUMBER erf_f32(NUMBER x) {
    // log(erfc(a)) / a + 1, from 0.91 to 4.
    static const float outer[] = {-0.128642783f,   -0.635174572f,   -0.106198303f,   0.0237287525f,
                                  -0.00362667581f, 0.000318915409f, -1.08423174e-05f};
    NUMBER a = limited_f32(abs_f32(x), 0, 4);
    NUMBER far = 1 - exp_f32(FMA(POLYNOMIAL(a, outer), a, -a));
    return copysign_f32(WHERE(a < 0.91f, erf_near_zero_f32(a), far), x);
}

// The tail beyond a is t P(t) exp(-a^2 / 2), with the rounding of a^2 put back.
INLINE NUMBER normal_below_f32(NUMBER x) {
    static const float terms[] = {0.124633111f, 0.125453666f,  0.105385415f,  0.123490386f,   -0.0498848855f,
                                  0.209860787f, -0.199599087f, 0.0675280467f, -0.00686739245f};
    NUMBER a = limited_f32(abs_f32(x), 0, 16), t = 1 / FMA(a, CONSTANT(0.3125f), CONSTANT(1));
    NUMBER exponent = -0.5f * a * a, bell = exp_f32(exponent);
    NUMBER tail = t * POLYNOMIAL(t, terms) * FMA(bell, FMA(-0.5f * a, a, -exponent), bell);
    return WHERE(x < 0, tail, 1 - tail);
}
#else
INLINE NUMBER erf_f64(NUMBER x) {
    NUMBER a = limited_f64(abs_f64(x), 0, 6);
    return copysign_f64(WHERE(a < 0.91, erf_near_zero_f64(a), 1 - erfc_of_magnitude_f64(a)), x);
}

INLINE NUMBER normal_below_f64(NUMBER x) {
    return 0.5 * erfc_f64(x * -M_SQRT1_2);
}
#endif
