// Totals over a group whose size is a power of two. All its threads call these and all get the result, which
// is formed in a fixed order. `room` is SHARED, with a place for each thread, and is free again on return.

// On CUDA the last five rounds are a warp's shuffles, which join the same pairs and need no barrier.
#ifdef CUDA
#define WARP_THREADS (THREADS < 32 ? 1 : 32)
#define SHUFFLED(x, step) __shfl_xor_sync(0xffffffff, x, step)
#else
#define WARP_THREADS 1
#define SHUFFLED(x, step) (x)
#endif

#define GROUP_TOTAL(name, type, combined)                                                                    \
    static inline type name(LOCAL type *room, type a) {                                                      \
        room[THREAD] = a;                                                                                    \
        BARRIER();                                                                                           \
        for (int step = THREADS / 2; step >= WARP_THREADS; step /= 2) {                                      \
            if (THREAD < step) {                                                                             \
                type a = room[THREAD], b = room[THREAD + step];                                              \
                room[THREAD] = combined;                                                                     \
            }                                                                                                \
            BARRIER();                                                                                       \
        }                                                                                                    \
        a = room[THREAD % WARP_THREADS];                                                                     \
        for (int step = WARP_THREADS / 2; step > 0; step /= 2) {                                             \
            type b = SHUFFLED(a, step);                                                                      \
            a = combined;                                                                                    \
        }                                                                                                    \
        BARRIER();                                                                                           \
        return a;                                                                                            \
    }

GROUP_TOTAL(group_sum, float, a + b)
GROUP_TOTAL(group_max, float, fmax(a, b))
