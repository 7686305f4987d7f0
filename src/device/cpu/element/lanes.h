// The prelude of printed formulas that every dtype has: its vector types, loads, stores and `where`.
// Included once for each dtype, with TYPE as its name and BITS as its width.
#ifndef TYPED
#define TYPED(name) ISA_EXPANDED(name, TYPE) // TYPED(exp) is exp_f32
#define SIZED(name) ISA_EXPANDED(name, BITS)
#define SCALAR TYPED(scalar)
#define NUMBER TYPED(number)
#define TRUTH TYPED(truth)
#define CONSTANT TYPED(constant)
#define WHERE TYPED(where)
#define COUNT LANES_OF(BITS / 8)
#endif

typedef SCALAR NUMBER __attribute__((vector_size(VECTOR_BYTES)));
typedef SIZED(mask) TRUTH;

INLINE NUMBER CONSTANT(SCALAR x) {
    return x - (NUMBER){0};
}

INLINE NUMBER TYPED(load)(const void *p) {
    NUMBER x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE void TYPED(store)(void *p, NUMBER x) {
    memcpy(p, &x, sizeof x);
}

INLINE TRUTH TYPED(load_truth)(const void *p) {
    return SIZED(load_mask)(p);
}

INLINE void TYPED(store_truth)(void *p, TRUTH x) {
    SIZED(store_mask)(p, x);
}

INLINE NUMBER WHERE(TRUTH condition, NUMBER a, NUMBER b) {
    return (NUMBER)((condition & (TRUTH)a) | (~condition & (TRUTH)b));
}
