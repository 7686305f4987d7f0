// LayerNorm and RMSNorm, a row to a group. Each pass over the row but the first finds it in the cache, and a
// thread writes only what it has read, so that they can run in place.
#include "group.cl"
#include "packs.cl"

// A normalised element is (x - mean) * factor.
typedef struct measure {
    float mean, factor;
} measure;

INLINE measure measure_row(LOCAL float *room, GLOBAL const float *row, int64_t width, float epsilon,
                           int centred) {
    float x[PACK], sum = 0, squares = 0;
    if (centred)
        FOR_PACKS(i, width) {
            load_pack(x, row, TD_F32, i);
            FOR_PACK(j)
                sum += x[j];
        }
    float mean = group_sum(room, sum) / (float)width;
    FOR_PACKS(i, width) {
        load_pack(x, row, TD_F32, i);
        FOR_PACK(j)
            squares = fma(x[j] - mean, x[j] - mean, squares);
    }
    measure m = {mean, 1 / sqrt(group_sum(room, squares) / (float)width + epsilon)};
    return m;
}

KERNEL void normalise(BUFFER(y), int64_t y_stride, int32_t y_dtype, BUFFER(x), int64_t x_stride,
                      BUFFER(weight), BUFFER(bias), int64_t width, float epsilon, int32_t centred) {
    SHARED float room[GROUP_THREADS];
    GLOBAL const float *row = DATA(float, x) + GROUP_X * x_stride;
    measure m = measure_row(room, row, width, epsilon, centred);
    FOR_PACKS(i, width) {
        float values[PACK], other[PACK];
        load_pack(values, row, TD_F32, i);
        load_pack(other, DATA(float, weight), TD_F32, i);
        FOR_PACK(j)
            values[j] = (values[j] - m.mean) * m.factor * other[j];
        if (PRESENT(bias)) {
            load_pack(other, DATA(float, bias), TD_F32, i);
            FOR_PACK(j)
                values[j] += other[j];
        }
        store_pack(DATA(char, y), y_dtype, GROUP_X * y_stride + i, values);
    }
}

INLINE void add_pack(GLOBAL float *sums, int64_t i, const float *terms, bool first) {
    float total[PACK];
    FOR_PACK(j)
        total[j] = 0;
    if (!first) load_pack(total, sums, TD_F32, i);
    FOR_PACK(j)
        total[j] += terms[j];
    store_pack(sums, TD_F32, i, total);
}

// With n the normalised row and g = dy * weight: dx = (g - mean(g) - n * mean(g * n)) * factor.
// The groups take rows in turn. Each leaves its own sums for the weight's gradient and the bias's: [groups,
// width].
KERNEL void norm_gradient(BUFFER(dx), int64_t dx_stride, BUFFER(weight_sums), BUFFER(bias_sums), BUFFER(dy),
                          int64_t dy_stride, BUFFER(x), int64_t x_stride, BUFFER(weight), BUFFER(addend),
                          int64_t addend_stride, int64_t rows, int64_t width, float epsilon,
                          int32_t centred) {
    SHARED float room[GROUP_THREADS];
    for (int64_t row = GROUP_X; row < rows; row += GROUPS_X) {
        GLOBAL const float *in = DATA(float, x) + row * x_stride, *given = DATA(float, dy) + row * dy_stride;
        measure m = measure_row(room, in, width, epsilon, centred);
        float values[PACK], d[PACK], w[PACK], total = 0, along = 0;
        FOR_PACKS(i, width) {
            load_pack(values, in, TD_F32, i);
            load_pack(d, given, TD_F32, i);
            load_pack(w, DATA(float, weight), TD_F32, i);
            FOR_PACK(j) {
                values[j] = (values[j] - m.mean) * m.factor * d[j];
                total = fma(d[j], w[j], total);
                along = fma(values[j], w[j], along);
            }
            if (PRESENT(weight_sums))
                add_pack(DATA(float, weight_sums), GROUP_X * width + i, values, row == GROUP_X);
            if (PRESENT(bias_sums)) add_pack(DATA(float, bias_sums), GROUP_X * width + i, d, row == GROUP_X);
        }
        float mean = group_sum(room, centred ? total : 0) / (float)width;
        float slope = group_sum(room, along) / (float)width * m.factor;
        FOR_PACKS(i, width) {
            load_pack(values, in, TD_F32, i);
            load_pack(d, given, TD_F32, i);
            load_pack(w, DATA(float, weight), TD_F32, i);
            FOR_PACK(j)
                values[j] = (d[j] * w[j] - mean - (values[j] - m.mean) * slope) * m.factor;
            if (PRESENT(addend)) {
                load_pack(d, DATA(float, addend), TD_F32, row * addend_stride + i);
                FOR_PACK(j)
                    values[j] += d[j];
            }
            store_pack(DATA(float, dx), TD_F32, row * dx_stride + i, values);
        }
    }
}
