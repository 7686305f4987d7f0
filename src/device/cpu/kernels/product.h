// The product kernel, for kernels that have products inside them.
#pragma once

#include "device/cpu/tilings/tiling.h"

#define product_scratch ISA(product_scratch)
#define multiply_matrices ISA(multiply_matrices)

// out [rows, columns] = left [rows, depth] x transpose(right [columns, depth]), or that added to it.
typedef struct plain_product {
    matrix out, left, right;
    encoding right_encoding;
    int64_t rows, columns, depth;
    td_precision precision;
    bool accumulate;
} plain_product;

// The bytes of a worker's own scratch that any product needs.
int64_t product_scratch(const cpu *machine);

// The whole team calls it, and passes a barrier before it claims other tasks or reads `out`.
void multiply_matrices(worker *w, const plain_product *p);
