// The prelude of the loops on floats.
#pragma once

#include <math.h>
#include <sleef.h>

#include "device/cpu/element/casts.h"

#define TYPE f64
#define BITS 64
#include "device/cpu/element/float_primitives.h"

#define TYPE f32
#define BITS 32
#include "device/cpu/element/float_primitives.h"
