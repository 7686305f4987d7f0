// Quantising awkward values. The gguf package and llama.cpp check the usual ones, in tests/cli and parity.

#include "base/half.h"
#include "device/cpu/isa.h"
#include "support.h"
#include "tensor/tensor.h"

enum { COUNT = 2 * LARGE_BLOCK };

static file_encoder *encode;

static double largest_error(encoding e, const float *values) {
    char bytes[sizeof(float) * COUNT];
    float decoded[COUNT];
    encode(bytes, e, values, COUNT);
    encoding_decode(decoded, e, bytes, COUNT);
    double largest = 0;
    for (int i = 0; i < COUNT; i++) {
        assert_true(isfinite(decoded[i]));
        largest = fmax(largest, fabsf(decoded[i] - values[i]));
    }
    return largest;
}

static void blocks_are_written_as_they_were_read(void **state) {
    (void)state;
    for (encoding e = ENCODING_Q8_0; e < ENCODING_COUNT; e++) {
        uint8_t bytes[2 * LARGE_BLOCK], again[sizeof bytes];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)noise_below(256);
        quantised q;
        quantised_read(&q, e, bytes + 1, LARGE_BLOCK);
        quantised_write(again + 1, e, &q, LARGE_BLOCK);
        assert_memory_equal(bytes + 1, again + 1, encoding_bytes(e, LARGE_BLOCK));
    }
}

static void no_value_is_more_than_two_steps_off_at_any_size(void **state) {
    (void)state;
    const float sizes[] = {0, 1e-38F, 1e-20F, 1e-3F, 1, F16_LARGEST};
    for (encoding e = ENCODING_Q8_0; e < ENCODING_COUNT; e++)
        for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++)
            for (int shape = 0; shape < 5; shape++) {
                float values[COUNT];
                for (int i = 0; i < COUNT; i++) {
                    const double shapes[] = {noise(), 1, -1, i == 70, 0.75 + noise() / 4};
                    values[i] = sizes[size] * (float)shapes[shape];
                }
                double step = 2.0 * sizes[size] / (1 << encoding_forms[e].bits);
                assert_true(largest_error(e, values) <= 2 * step + (size ? 0x1p-16 : 0));
            }
}

static void halves_round_to_the_nearest_even(void **state) {
    (void)state;
    for (uint16_t h = 0; h < 0x7bff; h++) {
        float middle = (f16_widen(h) + f16_widen(h + 1)) / 2;
        assert_int_equal(f16_narrow(-f16_widen(h)), h | 0x8000);
        assert_int_equal(f16_narrow(middle), h + h % 2);
        assert_int_equal(f16_narrow(nextafterf(middle, 0)), h);
        assert_int_equal(bf16_narrow((bf16_widen(h) + bf16_widen(h + 1)) / 2), h + h % 2);
    }
    assert_true(isinf(f16_widen(f16_narrow(65520))));
    assert_true(isnan(f16_widen(f16_narrow(NAN))) && isnan(bf16_widen(bf16_narrow(NAN))));
}

static void a_block_does_not_depend_on_its_neighbours(void **state) {
    (void)state;
    float values[3 * LARGE_BLOCK];
    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = (float)noise() + (float)(i / 64 % 3);
    for (encoding e = ENCODING_F32; e < ENCODING_COUNT; e++) {
        char together[sizeof values], alone[sizeof values];
        encode(together, e, values, LENGTH(values));
        for (int at = 0, block = encoding_forms[e].block; at < (int)LENGTH(values); at += block)
            encode(alone + encoding_bytes(e, at), e, values + at, block);
        assert_memory_equal(together, alone, encoding_bytes(e, LENGTH(values)));
    }
}

int main(void) {
    td_context *c = td_context_create((td_context_options){.threads = 1});
    encode = isa_file_encoder(c->device);
    td_context_destroy(c);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_written_as_they_were_read),
        cmocka_unit_test(no_value_is_more_than_two_steps_off_at_any_size),
        cmocka_unit_test(a_block_does_not_depend_on_its_neighbours),
        cmocka_unit_test(halves_round_to_the_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
