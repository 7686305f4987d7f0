// The prelude of the loops on integers and bools.
#pragma once

#include "device/cpu/element/masks.h"

#define TYPE i8
#define BITS 8
#include "device/cpu/element/integer_primitives.h"

#define TYPE i16
#define BITS 16
#include "device/cpu/element/integer_primitives.h"

#define TYPE i32
#define BITS 32
#include "device/cpu/element/integer_primitives.h"

#define TYPE i64
#define BITS 64
#include "device/cpu/element/integer_primitives.h"

#define TYPE u8
#define BITS 8
#include "device/cpu/element/integer_primitives.h"

#define TYPE u16
#define BITS 16
#include "device/cpu/element/integer_primitives.h"

#define TYPE u32
#define BITS 32
#include "device/cpu/element/integer_primitives.h"

#define TYPE u64
#define BITS 64
#include "device/cpu/element/integer_primitives.h"

// Here `bool` is the end of a name, not C's macro.
#pragma push_macro("bool")
#undef bool
#define TYPE bool
#define BITS 8
#include "device/cpu/element/lanes.h"
#pragma pop_macro("bool")
