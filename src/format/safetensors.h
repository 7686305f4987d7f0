// Writing SafeTensors into an output of your own, such as one of a staging. Reading is in treadle/format.h.
#pragma once

#include "base/output.h"
#include "treadle/format.h"

// The bytes that td_save_safetensors would put in its file.
bool safetensors_write(td_context *c, output *out, const td_map *tensors, td_safetensors_options options);
