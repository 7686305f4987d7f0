// Fourier transforms against the sum that defines them.
#include "images.h"

typedef struct signals {
    int64_t outer, samples, inner, length;
} signals;

// Each radix; whole and partial vectors along either axis; cutting and padding; lengths that are split in
// two; and those with a large prime factor.
static const signals cases[] = {
    {1, 1, 1, 1},      {35, 64, 1, 64},      {1, 30, 33, 30},  {3, 50, 2, 63},
    {17, 40, 1, 22},   {9, 127, 1, 127},     {1, 512, 1, 512}, {2, 700, 1, 2100},
    {1, 131, 17, 131}, {3, 300, 1, 2 * 257}, {2, 3, 1, 139},
};

typedef struct trial {
    const signals *signals;
    bool inverse, real;
    const double *x;
} trial;

static td_tensor *transformed(td_context *c, td_tensor *const *inputs, const void *user) {
    const trial *t = user;
    return (t->real      ? t->inverse ? td_irfft : td_rfft
            : t->inverse ? td_ifft
                         : td_fft)(c, inputs[0], 1, t->signals->length);
}

static td_shape shape_for(const signals *s, int64_t samples, bool real) {
    return (td_shape){real ? 3 : 4, {s->outer, samples, s->inner, 2}};
}

static double by_definition(const int64_t *at, void *user) {
    const trial *t = user;
    int64_t n = t->signals->length, parts = t->real && !t->inverse ? 1 : 2;
    bool mirrors = t->real && t->inverse, imaginary = !mirrors && at[3];
    double sum = 0;
    for (int64_t j = 0; j < n; j++) {
        int64_t source = mirrors && j > n / 2 ? n - j : j;
        if (source >= t->signals->samples) continue;
        const double *x = t->x + ((at[0] * t->signals->samples + source) * t->signals->inner + at[2]) * parts;
        double angle = (t->inverse ? 2 : -2) * M_PI * (double)(j * at[1] % n) / (double)n;
        double second = parts == 1 ? 0 : source == j ? x[1] : -x[1];
        sum += imaginary ? x[0] * sin(angle) + second * cos(angle) : x[0] * cos(angle) - second * sin(angle);
    }
    return t->inverse ? sum / (double)n : sum;
}

static void transforms_agree_with_their_definition(void **state) {
    td_context *c = *state;
    for (const signals *s = cases; s < cases + sizeof cases / sizeof *cases; s++)
        for (int kind = 0; kind < 4; kind++) {
            trial t = {s, kind & 1, kind & 2};
            td_tensor *x = any_view_of(c, noisy(c, shape_for(s, s->samples, t.real && !t.inverse)));
            td_shape shape =
                shape_for(s, t.real && !t.inverse ? s->length / 2 + 1 : s->length, t.real && t.inverse);
            t.x = values_of(c, x);
            assert_close(c, transformed(c, &x, &t), td_from_function(c, TD_F64, shape, by_definition, &t),
                         3e-5);
            assert_kernels_agree(c, transformed, &t, 5e-5, x);
        }
}

// Too long for the definition, and split twice.
static void a_long_wave_has_one_frequency(void **state) {
    td_context *c = *state;
    if (testing_a_gpu()) skip();
    enum { LENGTH = 67 * 67 * 67, FREQUENCY = 12345 };
    td_tensor *angles =
        td_multiply(c, td_arange(c, TD_F64, 0, LENGTH, 1), td_scalar(c, 2 * M_PI * FREQUENCY / LENGTH));
    td_tensor *spectrum =
        td_divide(c, td_rfft(c, td_cast(c, td_sin(c, angles), TD_F32), 0, 0), td_scalar(c, LENGTH));
    td_tensor *expected = td_zeros(c, TD_F64, TD_SHAPE(LENGTH / 2 + 1, 2));
    td_set(c, expected, TD_INDEX(FREQUENCY, 1), -0.5);
    assert_close(c, spectrum, expected, 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(transforms_agree_with_their_definition),
        CONTEXT_TEST(a_long_wave_has_one_frequency),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
