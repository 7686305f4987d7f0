// Exact products of bytes, for models that are quantised to integers. Only the host has them.
#pragma once

#include "treadle/common.h"

// i8 `weight` [outputs, inputs], laid out for byte_product alone. Not under capture.
td_tensor *encode_bytes(td_context *c, td_tensor *weight);

// u8 x [rows, inputs] x transpose(weight) -> i32 [rows, outputs], which wraps around.
td_tensor *byte_product(td_context *c, td_tensor *x, td_tensor *encoded);
