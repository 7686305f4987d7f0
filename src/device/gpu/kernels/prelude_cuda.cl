// The words of prelude.cl in CUDA C++, for NVRTC with every function the device's by default.
#define CUDA 1

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

// The bound keeps a kernel's registers few enough for the largest group.
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP_THREADS)
#define GLOBAL
#define LOCAL
#define SHARED __shared__

#define BUFFER(x) char *x##_buffer
#define DATA(type, x) ((type *)x##_buffer)
#define PRESENT(x) (x##_buffer != 0)

#define THREAD ((int)threadIdx.x)
#define THREADS ((int)blockDim.x)
#define GROUP_X ((int64_t)blockIdx.x)
#define GROUP_Y ((int64_t)blockIdx.y)
#define GROUPS_X ((int64_t)gridDim.x)
#define BARRIER() __syncthreads()

#define INFINITY __uint_as_float(0x7f800000u)
#define NAN __uint_as_float(0x7fc00000u)
#define float_of_bits(bits) __uint_as_float((uint32_t)(bits))
#define bits_of_float(x) __float_as_uint(x)
#define double_of_bits(bits) __longlong_as_double((int64_t)(bits))
#define bits_of_double(x) ((uint64_t)__double_as_longlong(x))
#define multiply_high(a, b) __umul64hi(a, b)
#define atomic_swap_if atomicCAS

static inline float f16_widen(uint16_t h) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
    return x;
}

static inline uint16_t f16_narrow(float x) {
    uint16_t h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
    return h;
}
