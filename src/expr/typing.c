// The dtypes of a call: how operands promote, what a function computes in, and the casts between.
#include "expr/functions.h"

static bool is_narrow_float(td_dtype dtype) {
    return dtype == TD_F16 || dtype == TD_BF16;
}

bool function_computes_in(const element_function *f, td_dtype dtype) {
    if (is_narrow_float(dtype)) return false;
    switch (f->rule) {
    case RULE_NUMBER: return dtype != TD_BOOL;
    case RULE_FLOAT: return dtype_is_float(dtype);
    case RULE_BITS: return !dtype_is_float(dtype);
    case RULE_INTEGER: return dtype_is_integer(dtype);
    case RULE_LOGIC: return dtype == TD_BOOL;
    default: return true;
    }
}

static int kind(td_dtype dtype) {
    return dtype_is_float(dtype) ? 2 : dtype != TD_BOOL;
}

td_dtype operands_promote(const operand_type *operands, int count) {
    td_dtype by_standing[] = {TD_BOOL, TD_BOOL, TD_BOOL};
    for (const operand_type *o = operands; o < operands + count; o++) {
        td_dtype dtype = o->standing == STANDING_NUMBER && dtype_is_float(o->dtype) ? TD_F32 : o->dtype;
        td_dtype *so_far = &by_standing[o->standing];
        *so_far = *so_far == TD_BOOL || *so_far == dtype ? dtype : dtype_promote(*so_far, dtype);
    }
    td_dtype common = by_standing[STANDING_TENSOR];
    if (kind(by_standing[STANDING_SCALAR]) > kind(common)) common = by_standing[STANDING_SCALAR];
    return kind(by_standing[STANDING_NUMBER]) > kind(common) ? by_standing[STANDING_NUMBER] : common;
}

static bool holds(td_dtype integer, int64_t value) {
    bool is_signed = dtype_is_signed_integer(integer);
    int bits = (int)dtype_size(integer) * 8 - is_signed;
    return (value >= 0 || is_signed) && (bits >= 63 || (value < 0 ? ~value : value) >> bits == 0);
}

// A number that the common dtype cannot hold is not wrapped around: a u8 is always less than 300.
static td_dtype computing_dtype(td_dtype common, const operand_type *operands, int count) {
    if (!dtype_is_integer(common)) return is_narrow_float(common) ? TD_F32 : common;
    for (const operand_type *o = operands; o < operands + count; o++)
        if (o->standing == STANDING_NUMBER && !holds(common, o->value)) return TD_I64;
    return common;
}

// Whether all operands are tensors of one dtype that the function computes in, so that nothing is converted.
static bool needs_no_promotion(const element_function *f, const operand_type *operands) {
    for (int i = 0; i < f->arity; i++)
        if (operands[i].dtype != operands[0].dtype || operands[i].standing == STANDING_NUMBER) return false;
    return function_computes_in(f, operands[0].dtype);
}

bool function_program(program *p, function_id id, const operand_type *operands, td_dtype *result) {
    const element_function *f = &element_functions[id];
    int first = f->rule == RULE_CHOICE;
    if (first && operands[0].dtype != TD_BOOL) return false;
    td_dtype common = operands[0].dtype, computing = common;
    if (!needs_no_promotion(f, operands)) {
        common = f->rule == RULE_LOGIC ? TD_BOOL : operands_promote(operands + first, f->arity - first);
        if (f->rule == RULE_FLOAT && !dtype_is_float(common)) common = TD_F32;
        computing = computing_dtype(common, operands + first, f->arity - first);
        if (!function_computes_in(f, computing)) return false;
    }

    program_clear(p);
    bool tests = f->rule == RULE_TEST;
    instruction call = {INSTRUCTION_APPLY, (uint8_t)(tests ? TD_BOOL : computing), (uint8_t)id,
                        (uint8_t)f->arity};
    _Pragma("GCC unroll 3") for (int i = 0; i < FUNCTION_ARGUMENTS; i++) {
        if (i == f->arity) break;
        int value = program_input(p, operands[i].dtype);
        // A number keeps f32's precision beside narrow floats, unless it is compared with them.
        if (i >= first && is_narrow_float(common) && (tests || operands[i].standing != STANDING_NUMBER))
            value = program_cast(p, value, common);
        call.arguments[i] = (uint8_t)(i >= first ? program_cast(p, value, computing) : value);
    }
    *result = tests ? TD_BOOL : common;
    program_output(p, program_cast(p, program_append(p, call), *result));
    return true;
}
