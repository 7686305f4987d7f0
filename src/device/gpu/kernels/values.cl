// Elements of any dtype, and the conversions between them, which give what the CPU's do.
// Where a dtype is a constant, the compiler leaves only its own case.

// A float's bits, or an integer's value, with its sign extended.
typedef uint64_t word;

static inline bool is_float(int dtype) {
    return dtype <= TD_BF16;
}

static inline bool is_signed(int dtype) {
    return dtype >= TD_I8 && dtype <= TD_I64;
}

static inline int size_of(int dtype) {
    return dtype == TD_F64 || dtype == TD_I64 || dtype == TD_U64   ? 8
           : dtype == TD_F32 || dtype == TD_I32 || dtype == TD_U32 ? 4
           : dtype == TD_I8 || dtype == TD_U8 || dtype == TD_BOOL  ? 1
                                                                   : 2;
}

// The element that is the lowest bits of x.
static inline word wrapped(word x, int dtype) {
    int unused = 64 - 8 * size_of(dtype);
    return is_signed(dtype) ? (word)((int64_t)(x << unused) >> unused) : x << unused >> unused;
}

static inline word load_word(GLOBAL const void *data, int dtype, int64_t i) {
    switch (size_of(dtype)) {
    case 1: return wrapped(((GLOBAL const uint8_t *)data)[i], dtype);
    case 2: return wrapped(((GLOBAL const uint16_t *)data)[i], dtype);
    case 4: return wrapped(((GLOBAL const uint32_t *)data)[i], dtype);
    default: return ((GLOBAL const uint64_t *)data)[i];
    }
}

static inline void store_word(GLOBAL void *data, int dtype, int64_t i, word x) {
    switch (size_of(dtype)) {
    case 1: ((GLOBAL uint8_t *)data)[i] = (uint8_t)x; break;
    case 2: ((GLOBAL uint16_t *)data)[i] = (uint16_t)x; break;
    case 4: ((GLOBAL uint32_t *)data)[i] = (uint32_t)x; break;
    default: ((GLOBAL uint64_t *)data)[i] = x;
    }
}

// Truncated, and stopped at the integer dtype's limits. NaN gives 0.
static inline word saturated(double x, int to) {
    word highest = ~(word)0 >> (64 - 8 * size_of(to) + is_signed(to));
    int64_t lowest = is_signed(to) ? (int64_t)~highest : 0;
    if (x >= (double)highest) return highest;
    if (x > (double)lowest) return x < 0 ? (word)(int64_t)x : (word)x;
    return x == x ? (word)lowest : 0;
}

// The f32 toward zero, made odd if anything was lost. Rounding that to fewer bits is as rounding x itself.
static inline float rounded_to_odd(double x) {
    float nearest = (float)x;
    uint32_t bits = bits_of_float(nearest) - (fabs((double)nearest) > fabs(x));
    return float_of_bits(bits | ((double)nearest != x));
}

static inline word convert(word x, int from, int to) {
    if (from == to) return x;
    float single;
    if (!is_float(from)) {
        if (!is_float(to)) return to == TD_BOOL ? x != 0 : wrapped(x, to);
        if (to == TD_F64) return bits_of_double(from == TD_U64 ? (double)x : (double)(int64_t)x);
        single = from == TD_U64 ? (float)x : (float)(int64_t)x;
    } else if (from == TD_F64) {
        double wide = double_of_bits(x);
        if (!is_float(to)) return to == TD_BOOL ? wide != 0 : saturated(wide, to);
        single = to == TD_F32 ? (float)wide : rounded_to_odd(wide);
    } else {
        single = from == TD_F32 ? float_of_bits(x) : from == TD_F16 ? f16_widen(x) : bf16_widen(x);
        if (!is_float(to)) return to == TD_BOOL ? single != 0 : saturated(single, to);
        if (to == TD_F64) return bits_of_double((double)single);
    }
    return to == TD_F32 ? bits_of_float(single) : to == TD_F16 ? f16_narrow(single) : bf16_narrow(single);
}

static inline double load_f64(GLOBAL const void *data, int dtype, int64_t i) {
    return double_of_bits(convert(load_word(data, dtype, i), dtype, TD_F64));
}

static inline void store_f64(GLOBAL void *data, int dtype, int64_t i, double x) {
    store_word(data, dtype, i, convert(bits_of_double(x), TD_F64, dtype));
}

static inline void store_i64(GLOBAL void *data, int dtype, int64_t i, int64_t x) {
    store_word(data, dtype, i, convert((word)x, TD_I64, dtype));
}
