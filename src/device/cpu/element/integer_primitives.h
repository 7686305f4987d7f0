// The primitives on integers. Included once for each dtype, with TYPE as its name and BITS as its width.
// Most are plain loops over the lanes, which the compiler turns into what vector code the machine has.
#include "device/cpu/element/lanes.h"

#define IS_SIGNED ((SCALAR)-1 < 1)

// A float with more digits than the dividend divides exactly enough, and much faster than an integer does.
INLINE NUMBER TYPED(quotient)(NUMBER a, NUMBER b) {
    TRUTH negates = IS_SIGNED ? b == CONSTANT((SCALAR)-1) : (TRUTH){0};
    NUMBER divisor = WHERE((b == 0) | negates, CONSTANT(1), b), q;
    NUMBER high_bits = a >> (BITS == 64 ? 52 : 0);
    if (BITS == 64 && any_set((mask_32)(high_bits != (NUMBER)(a < CONSTANT(0))))) {
        q = a / divisor;
    } else {
        for (int i = 0; i < COUNT; i++)
            q[i] = BITS <= 16 ? (SCALAR)((float)a[i] / (float)divisor[i])
                              : (SCALAR)((double)a[i] / (double)divisor[i]);
    }
    return WHERE(b == 0, CONSTANT(0), WHERE(negates, -q, q));
}

// By squaring. To a negative power only 1 and -1 leave anything, and for them the lowest bit decides.
static NUMBER TYPED(power)(NUMBER a, NUMBER b) {
    TRUTH inverts = b < CONSTANT(0);
    NUMBER product = WHERE(inverts & (a != 1) & (a != CONSTANT((SCALAR)-1)), CONSTANT(0), CONSTANT(1));
    for (b = WHERE(inverts, b & 1, b); any_set((mask_32)(b != 0)); b >>= 1, a *= a)
        product = WHERE((b & 1) != 0, product * a, product);
    return product;
}

// No machine shifts bytes by a count for each, so narrow lanes go by the count's bits.
INLINE NUMBER TYPED(left_shift)(NUMBER x, NUMBER count) {
    if (BITS >= 32) x <<= count & (BITS - 1);
    UNROLLED for (SCALAR bit = 1; BITS < 32 && bit < BITS; bit *= 2) x =
        WHERE((count & bit) != 0, x << bit, x);
    return WHERE((count & (SCALAR)-BITS) == 0, x, CONSTANT(0));
}

INLINE NUMBER TYPED(right_shift)(NUMBER x, NUMBER count) {
    if (BITS >= 32) x >>= count & (BITS - 1);
    UNROLLED for (SCALAR bit = 1; BITS < 32 && bit < BITS; bit *= 2) x =
        WHERE((count & bit) != 0, x >> bit, x);
    return WHERE((count & (SCALAR)-BITS) == 0, x, (NUMBER)(x < CONSTANT(0)));
}

#undef IS_SIGNED
#undef TYPE
#undef BITS
