// Writing SafeTensors into an output of your own, such as one of a staging. Reading is in treadle/format.h.
#pragma once

#include "base/output.h"
#include "treadle/format.h"

// The bytes that td_save_safetensors would put in its file.
bool safetensors_write(td_context *c, output *out, const td_map *tensors, td_safetensors_options options);

// The same where `tensors` give only names, dtypes and shapes. The values of each are made when their turn
// comes, and released after it.
typedef td_tensor *tensor_maker(td_context *c, size_t index, const void *user);
bool safetensors_write_made(td_context *c, output *out, const td_map *tensors, td_safetensors_options options,
                            tensor_maker *make, const void *user);
