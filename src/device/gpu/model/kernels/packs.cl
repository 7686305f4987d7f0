// Floats read and written PACK at a time. That is 4 where the host has seen that every pack is whole and
// aligned, and otherwise 1.
#ifndef PACK
#define PACK 4
#endif

// For functions that are given a group's memory, which PoCL fails on if they stay functions, or arrays that
// must stay in registers.
#define INLINE static inline __attribute__((always_inline))

// OpenCL's compilers are left to judge, since PoCL takes much longer over unrolled code.
#ifdef CUDA
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif

#define FOR_PACK(j) UNROLLED for (int j = 0; j < PACK; j++)
#define LOG2_E 1.44269504f
#define LOWEST_FLOAT (-3.40282347e38f)

// Shares a row's packs out among the group.
#define FOR_PACKS(i, width) for (int64_t i = THREAD * PACK; i < (width); i += THREADS * PACK)

INLINE void load_pack(float *to, GLOBAL const void *data, int dtype, int64_t i) {
#if PACK == 1
    to[0] = load_float(data, dtype, i);
#else
    if (dtype == TD_F32) {
        float4 x = *(GLOBAL const float4 *)((GLOBAL const float *)data + i);
        to[0] = x.x, to[1] = x.y, to[2] = x.z, to[3] = x.w;
    } else {
        uint64_t halves = *(GLOBAL const uint64_t *)((GLOBAL const uint16_t *)data + i);
        FOR_PACK(j) {
            uint16_t h = (uint16_t)(halves >> 16 * j);
            to[j] = dtype == TD_BF16 ? bf16_widen(h) : f16_widen(h);
        }
    }
#endif
}

// With the choice of dtype outside the loop, all the loads are in flight together.
INLINE void load_packs(float *to, GLOBAL const void *data, int dtype, const int64_t *indices, int count) {
    if (dtype == TD_F32)
        UNROLLED for (int i = 0; i < count; i++) load_pack(to + i * PACK, data, TD_F32, indices[i]);
    else
        UNROLLED for (int i = 0; i < count; i++) load_pack(to + i * PACK, data, dtype, indices[i]);
}

// To f32 or bf16.
static inline void store_pack(GLOBAL void *data, int dtype, int64_t i, const float *from) {
#if PACK == 1
    store_float(data, dtype, i, from[0]);
#else
    if (dtype == TD_F32) {
        *(GLOBAL float4 *)((GLOBAL float *)data + i) = make_float4(from[0], from[1], from[2], from[3]);
    } else {
        uint64_t halves = 0;
        FOR_PACK(j)
            halves |= (uint64_t)bf16_narrow(from[j]) << 16 * j;
        *(GLOBAL uint64_t *)((GLOBAL uint16_t *)data + i) = halves;
    }
#endif
}

static inline float round_if(bool to_bf16, float x) {
    return to_bf16 ? bf16_widen(bf16_narrow(x)) : x;
}
