// The PRODUCT kernel as a batch of plain products. An epilogue that only adds and casts is done with them,
// and any other is a map over their sums.
#include <string.h>

#include "device/gpu/model/model.h"
#include "expr/functions.h"

// Whether an operand's leading axes, broadcast to the result's, step by one stride. If so, it gives its
// layout.
static bool as_batch(const layout *l, const layout *result, int64_t rows, int64_t columns, matrix_layout *m) {
    int last = result->rank - 1;
    layout shape = *result;
    shape.sizes[last - 1] = rows, shape.sizes[last] = columns;
    layout wide = layout_broadcast(l, shape.rank, shape.sizes);
    *m = (matrix_layout){0, wide.strides[last - 1], wide.strides[last], l->dtype};
    if (columns == 1) m->column_stride = 1;
    if (rows == 1) m->row_stride = m->column_stride == 1 ? columns : 1;
    int64_t inside = 1;
    for (int axis = last - 2; axis >= 0; inside *= wide.sizes[axis--]) {
        if (wide.sizes[axis] == 1) continue;
        if (inside == 1) m->batch_stride = wide.strides[axis];
        if (wide.strides[axis] != inside * m->batch_stride) return false;
    }
    return true;
}

// A factor's address and layout. It is copied if its leading axes are not one batch.
static char *take_factor(gpu *g, const operand *o, const layout *result, matrix_layout *m) {
    const layout *l = o->layout;
    int64_t rows = l->sizes[l->rank - 2], columns = l->sizes[l->rank - 1];
    if (as_batch(l, result, rows, columns, m)) return operand_data(o);
    td_shape shape = layout_shape(result);
    shape.sizes[shape.rank - 2] = rows, shape.sizes[shape.rank - 1] = columns;
    layout dense = layout_dense(l->dtype, shape.rank, shape.sizes);
    operand copy = {gpu_scratch(g, layout_count(&dense) * dtype_size(l->dtype)), &dense};
    if (layout_count(&dense) > 0) gpu_copy(g, &copy, o);
    as_batch(&dense, result, rows, columns, m);
    return copy.buffer;
}

// The number of the epilogue's input that a value is, or -1.
static int input_of(const program *e, int value) {
    return e->code[value].kind == INSTRUCTION_INPUT ? e->code[value].function : -1;
}

// Whether a value is the product plus inputs of f32, which then become its addends, innermost first.
static bool take_addends(product *p, const launch *l, const program *e, int value) {
    const instruction *sum = &e->code[value];
    if (input_of(e, value) == 0) return true;
    if (sum->kind != INSTRUCTION_APPLY || sum->function != FUNCTION_add || sum->dtype != TD_F32) return false;
    int side = input_of(e, sum->arguments[1]) > 0, input = input_of(e, sum->arguments[side]);
    if (input <= 0 || !take_addends(p, l, e, sum->arguments[!side]) || p->shape.addend_count == MOST_ADDENDS)
        return false;
    const operand *addend = &l->inputs[input + 1];
    int i = p->shape.addend_count++;
    p->addends[i] = operand_data(addend);
    return as_batch(addend->layout, l->outputs[0].layout, p->shape.rows, p->shape.columns,
                    &p->shape.addends[i]);
}

// Whether the product can do the whole epilogue, which it is then set to do.
static bool take_epilogue(product *p, const launch *l, const program *e, td_dtype sums) {
    const instruction *last = &e->code[e->results[0]];
    const layout *result = l->outputs[0].layout;
    bool narrows = last->kind == INSTRUCTION_CAST && sums == TD_F32 && last->dtype == TD_BF16;
    p->out = operand_data(&l->outputs[0]);
    return e->output_count == 1 && take_addends(p, l, e, narrows ? last->arguments[0] : e->results[0]) &&
           as_batch(result, result, p->shape.rows, p->shape.columns, &p->shape.out);
}

void set_weights(product *p, const operand *weights) {
    const layout *l = weights->layout;
    p->b = operand_data(weights);
    p->shape.b = (matrix_layout){0, l->strides[1], l->strides[0],
                                 weights->encoding ? encoding_dtype(weights->encoding) : l->dtype};
    p->encoding = encoding_is_quantised(weights->encoding) ? weights->encoding : ENCODING_PLAIN;
    p->b_is_weight = true;
}

void gpu_product(gpu *g, const launch *l) {
    const product_options *options = l->options;
    const layout *a = l->inputs[0].layout, *result = l->outputs[0].layout;
    const operand *b = &l->inputs[1];
    int64_t rows = result->sizes[result->rank - 2], columns = result->sizes[result->rank - 1];
    product p = {{layout_count(result) / (rows * columns), rows, columns, a->sizes[a->rank - 1],
                  .rounded = options->precision == TD_PRECISION_BF16},
                 .b_is_weight = options->b_is_weight};
    p.a = take_factor(g, &l->inputs[0], result, &p.shape.a);
    if (b->encoding) {
        layout stored = layout_dense(TD_F32, 2, (int64_t[]){columns, p.shape.depth});
        set_weights(&p, &(operand){b->buffer, &stored, b->encoding});
    } else {
        p.b = take_factor(g, b, result, &p.shape.b);
    }

    td_dtype dtype = dtype_size(a->dtype) == 8 ? a->dtype : TD_F32;
    product whole = p;
    if (take_epilogue(&whole, l, &options->epilogue, dtype) && can_finish(g, &whole)) {
        gpu_multiply(g, whole);
        return;
    }
    layout dense = layout_dense(dtype, result->rank, result->sizes);
    p.out = gpu_scratch(g, layout_count(result) * dtype_size(dtype));
    as_batch(&dense, result, rows, columns, &p.shape.out);
    gpu_multiply(g, p);
    operand inputs[PROGRAM_INPUTS] = {{p.out, &dense}};
    memcpy(inputs + 1, l->inputs + 2, (size_t)(l->input_count - 2) * sizeof *inputs);
    gpu_run_program(g, &options->epilogue, inputs, l->outputs);
}
