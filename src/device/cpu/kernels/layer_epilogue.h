// The epilogue of nearly every convolution: a bias and a residual are added, and the sum is clipped or
// rectified. A shallow layer spends as long there as on its product, so that takes one pass, in registers.
#pragma once

#include <math.h>

#include "device/cpu/cpu.h"
#include "device/cpu/vector/vector.h"
#include "expr/functions.h"

typedef struct layer_epilogue {
    matrix addends[2]; // the last comes first
    int count;
    float low, high;
} layer_epilogue;

// The f32 input that a value is, if its columns have this stride.
static inline const matrix *input_at(const program *p, const matrix *inputs, int value, int64_t stride) {
    const instruction *i = &p->code[value];
    bool fits =
        i->kind == INSTRUCTION_INPUT && i->dtype == TD_F32 && inputs[i->function].column_stride == stride;
    return fits ? &inputs[i->function] : NULL;
}

static inline bool applies(const instruction *i, function_id function) {
    return i->kind == INSTRUCTION_APPLY && i->function == function && i->dtype == TD_F32;
}

// Reads the program from its result back to the sums.
static inline bool find_layer_epilogue(layer_epilogue *e, const program *p, const matrix *inputs) {
    *e = (layer_epilogue){.low = -INFINITY, .high = INFINITY};
    int value = p->results[0];
    const instruction *last = &p->code[value];
    if (applies(last, FUNCTION_clip)) {
        const matrix *low = input_at(p, inputs, last->arguments[1], 0),
                     *high = input_at(p, inputs, last->arguments[2], 0);
        if (!low || !high || low->row_stride || high->row_stride) return false;
        e->low = *(const float *)low->data, e->high = *(const float *)high->data;
        value = last->arguments[0];
    } else if (applies(last, FUNCTION_relu)) {
        e->low = 0, value = last->arguments[0];
    }
    for (; e->count < 2 && applies(&p->code[value], FUNCTION_add); e->count++) {
        const uint8_t *terms = p->code[value].arguments;
        bool is_second = p->code[terms[1]].kind == INSTRUCTION_INPUT;
        const matrix *addend = input_at(p, inputs, terms[is_second], 1);
        if (!addend) addend = input_at(p, inputs, terms[is_second], 0);
        if (!addend) return false;
        e->addends[e->count] = *addend, value = terms[!is_second];
    }
    return input_at(p, inputs, value, 1) == inputs && !isnan(e->low) && !isnan(e->high);
}

INLINE void apply_layer_epilogue(layer_epilogue e, int count, matrix sums, matrix out, int64_t rows,
                                 int64_t columns) {
    const vec low = vec_splat(e.low), high = vec_splat(e.high);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0, left = columns; left > 0; at += LANES, left -= LANES) {
            vec x = vec_load_up_to((const float *)sums.data + row * sums.row_stride + at, left);
            for (int k = count - 1; k >= 0; k--) {
                const float *addend = (const float *)e.addends[k].data + row * e.addends[k].row_stride;
                x += e.addends[k].column_stride ? vec_load_up_to(addend + at, left) : vec_splat(*addend);
            }
            x = vec_select(x <= low, low, x);
            vec_store_up_to((float *)out.data + row * out.row_stride + at, vec_select(x >= high, high, x),
                            left);
        }
}

// Does what `interpret` would, to the same bits, if the program is such an epilogue. It says whether it was.
static inline bool run_layer_epilogue(const program *p, const matrix *inputs, const matrix *out, int64_t rows,
                                      int64_t columns) {
    layer_epilogue e;
    if (p->output_count != 1 || out->column_stride != 1 || !find_layer_epilogue(&e, p, inputs)) return false;
    switch (e.count) {
    case 0: apply_layer_epilogue(e, 0, inputs[0], *out, rows, columns); break;
    case 1: apply_layer_epilogue(e, 1, inputs[0], *out, rows, columns); break;
    default: apply_layer_epilogue(e, 2, inputs[0], *out, rows, columns);
    }
    return true;
}
