// The two halves of making a tensor, for those in this folder that give it a buffer in their own way.
#pragma once

#include "tensor/tensor.h"

// A tensor of the current scope over a new storage of `bytes`. Its layout is left unset.
td_tensor *tensor_without_buffer(td_context *c, size_t bytes);

// Allocates the buffer of such a tensor, which may be NULL, and returns it.
td_tensor *tensor_with_buffer(td_context *c, td_tensor *x);
