// The thread's floating-point mode. Kernels run in a known one, and the host's is put back afterwards.
#pragma once

#include <stdint.h>

// Both modes round to nearest and trap nothing. Flushing spares the slow path that denormals take.
#if defined(__x86_64__)
enum { FLOAT_MODE_IEEE = 0x1f80, FLOAT_MODE_FLUSH = 0x9fc0 };

// Without the six flags that record exceptions.
static inline uint64_t float_mode_get(void) {
    return __builtin_ia32_stmxcsr() & ~0x3fu;
}

static inline void float_mode_set(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { FLOAT_MODE_IEEE = 0, FLOAT_MODE_FLUSH = 1 << 24 };

static inline uint64_t float_mode_get(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#error "Treadle builds for x86-64 and aarch64"
#endif

static inline void float_mode_change(uint64_t *current, uint64_t wanted) {
    if (*current != wanted) float_mode_set(*current = wanted);
}
