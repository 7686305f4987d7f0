// The optimiser's two passes over a parameter: its gradient's sum of squares, and the update.
#include "group.cl"
#include "packs.cl"

// Leaves a sum for each group: of the squares, or else of the values.
KERNEL void add_up(BUFFER(sums), BUFFER(x), int64_t count, int32_t squares) {
    SHARED float room[GROUP_THREADS];
    float sum = 0;
    FOR_EACH(i, count / PACK) {
        float values[PACK];
        load_pack(values, DATA(float, x), TD_F32, i * PACK);
        FOR_PACK(j)
            sum = fma(values[j], squares ? values[j] : 1, sum);
    }
    sum = group_sum(room, sum);
    if (THREAD == 0) DATA(float, sums)[GROUP_X] = sum;
}

// `correction` undoes the root's bias toward zero.
typedef struct factors {
    float gradient, decay, rate, gain1, gain2, correction;
    int32_t wanted;
} factors;

static inline factors find_factors(GLOBAL const double *scalars, bool has_second, double beta1, double beta2,
                                   double weight_decay) {
    double rate = scalars[UPDATE_RATE], step = scalars[UPDATE_STEP];
    factors f = {
        (float)scalars[UPDATE_GRADIENT_FACTOR],        (float)(1 - rate * weight_decay), (float)rate, 1, 0, 0,
        isfinite(scalars[UPDATE_GRADIENT_FACTOR]) != 0};
    if (!has_second) return f;
    f.rate = (float)(rate / (1 - pow(beta1, step)));
    f.gain1 = (float)(1 - beta1);
    f.gain2 = (float)(1 - beta2);
    f.correction = (float)(1 / sqrt(1 - pow(beta2, step)));
    return f;
}

KERNEL void update(BUFFER(weights), BUFFER(first), BUFFER(second), BUFFER(gradient), int64_t count,
                   BUFFER(scalars), double beta1, double beta2, float epsilon, double weight_decay,
                   BUFFER(fault)) {
    SHARED factors found;
    if (THREAD == 0) found = find_factors(DATA(double, scalars), PRESENT(second), beta1, beta2, weight_decay);
    BARRIER();
    factors f = found;
    if (!f.wanted || FAULTED) return;

    FOR_EACH(pack, count / PACK) {
        int64_t i = pack * PACK;
        float g[PACK], w[PACK], direction[PACK], squares[PACK];
        load_pack(g, DATA(float, gradient), TD_F32, i);
        load_pack(w, DATA(float, weights), TD_F32, i);
        if (PRESENT(first)) load_pack(direction, DATA(float, first), TD_F32, i);
        if (PRESENT(second)) load_pack(squares, DATA(float, second), TD_F32, i);
        FOR_PACK(j) {
            g[j] *= f.gradient;
            direction[j] = PRESENT(first) ? fma(direction[j], (float)beta1, g[j] * f.gain1) : g[j];
        }
        if (PRESENT(first)) store_pack(DATA(float, first), TD_F32, i, direction);
        if (PRESENT(second)) {
            FOR_PACK(j) {
                squares[j] = fma(squares[j], (float)beta2, g[j] * g[j] * f.gain2);
                direction[j] /= fma(sqrt(squares[j]), f.correction, epsilon);
            }
            store_pack(DATA(float, second), TD_F32, i, squares);
        }
        FOR_PACK(j)
            w[j] = w[j] * f.decay - direction[j] * f.rate;
        store_pack(DATA(float, weights), TD_F32, i, w);
    }
}
