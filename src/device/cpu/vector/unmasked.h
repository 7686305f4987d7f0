// Partial loads and stores, for the instruction sets that have no masked ones.
#pragma once

INLINE vec vec_load_first(const void *p, int64_t n) {
    vec x = {0};
    memcpy(&x, p, (size_t)n * sizeof(float));
    return x;
}

INLINE void vec_store_first(void *p, vec x, int64_t n) {
    memcpy(p, &x, (size_t)n * sizeof(float));
}
