// The words of prelude.cl in OpenCL C 1.2.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;

#define KERNEL __kernel
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local

// An absent buffer has a negative offset.
#define BUFFER(x) __global char *x##_buffer, long x##_offset
#define DATA(type, x) ((__global type *)(x##_buffer + x##_offset))
#define PRESENT(x) (x##_offset >= 0)

#define THREAD ((int)get_local_id(0))
#define THREADS ((int)get_local_size(0))
#define GROUP_X ((long)get_group_id(0))
#define GROUP_Y ((long)get_group_id(1))
#define GROUPS_X ((long)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define float_of_bits(bits) as_float((uint)(bits))
#define bits_of_float(x) as_uint((float)(x))
#define double_of_bits(bits) as_double((ulong)(bits))
#define bits_of_double(x) as_ulong((double)(x))
#define multiply_high(a, b) mul_hi((ulong)(a), (ulong)(b))
#define atomic_swap_if atomic_cmpxchg

static inline float f16_widen(ushort h) {
    return vload_half(0, (const half *)&h);
}

static inline ushort f16_narrow(float x) {
    ushort h;
    vstore_half_rte(x, 0, (half *)&h);
    return h;
}
