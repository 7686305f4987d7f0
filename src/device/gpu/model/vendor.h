// What the vendors' libraries do in place of our kernels. Each is built only where its headers are.
#pragma once

#include "device/gpu/model/model.h"

// A library's matrix products. The factors have one dtype, and each is a BLAS matrix or the transpose of one.
// The result is a BLAS matrix.
typedef struct product_library {
    int64_t least_work; // multiplications, below which our own kernels do as well
    bool takes_bf16;    // if not, rounded factors come as f32

    // Whether it can add these addends and store this dtype.
    bool (*can_finish)(const product *p);

    // False, and nothing is done, if it has no kernel for the product.
    bool (*multiply)(gpu *g, const product *p);
} product_library;

extern const product_library clblast_library, cublas_library;

// Row-major, with rows that do not overlap, and strides that the libraries' integers hold.
static inline bool is_blas_matrix(matrix_layout m, int64_t columns) {
    return m.column_stride == 1 && m.row_stride >= columns && m.row_stride <= INT32_MAX &&
           m.batch_stride >= 0;
}

// Attention or its gradient by cuDNN. False, and nothing is done, if the launch is left to our own kernels.
bool cudnn_attention(gpu *g, const launch *l);

// Whether another way of computing attention gives what our own kernels do, for a launch like `l` on noise.
// `*uses_other` is what makes gpu_attention and its gradient choose that way for such a launch.
bool attention_agrees(gpu *g, const launch *l, bool *uses_other);
