// The output projection with its cross-entropy, a block of tokens at a time: logits, their losses and
// gradient, and then both products of that gradient. The logits stay f32, since in bf16 those of a trained
// model are wrong by a few tenths.
#include "device/gpu/model/model.h"

enum { X, WEIGHT, TARGETS, TOKEN_WEIGHTS };
enum { LOSSES, DX, DWEIGHT };
enum { UNIT = 128 }; // a block's tokens, and a padded vocabulary, are whole units

typedef struct rows {
    char *address;
    matrix_layout layout;
} rows;

// The operand's rows from `first` on.
static rows rows_from(const operand *o, int64_t first) {
    const layout *l = o->layout;
    return (rows){(char *)operand_data(o) + first * l->strides[0] * dtype_size(l->dtype),
                  {0, l->strides[0], 1, l->dtype}};
}

static rows scratch_rows(gpu *g, int64_t count, int64_t width, td_dtype dtype) {
    return (rows){gpu_scratch(g, count * width * dtype_size(dtype)), {0, width, 1, dtype}};
}

static void multiply(gpu *g, product_shape shape, rows out, rows a, rows b, bool accumulates) {
    shape.out = shape.addends[0] = out.layout, shape.a = a.layout, shape.b = b.layout;
    shape.addend_count = accumulates;
    gpu_multiply(
        g, (product){shape, out.address, a.address, b.address, {out.address}, .accumulates = accumulates});
}

// Tensor cores want bf16 and aligned sizes, so the weight is rounded once, and given rows of zeros.
static void pad_weight(gpu *g, product *projection, int64_t padded) {
    product_shape *s = &projection->shape;
    rows copy = scratch_rows(g, padded, s->depth, TD_BF16);
    int64_t row_bytes = s->depth * dtype_size(TD_BF16);
    copy_matrices(g, copy.address, copy.layout, projection->b, turned(s->b), 1, s->columns, s->depth);
    gpu_zero(g, copy.address + s->columns * row_bytes, (padded - s->columns) * row_bytes);
    projection->b = copy.address, s->b = turned(copy.layout), s->columns = padded;
}

void gpu_cross_entropy(gpu *g, const launch *l) {
    const operand *in = l->inputs, *out = l->outputs;
    bool rounded = *(const td_precision *)l->options == TD_PRECISION_BF16,
         has_gradient = out[DX].layout || out[DWEIGHT].layout;
    int64_t tokens = in[X].layout->sizes[0], width = in[X].layout->sizes[1];
    int64_t vocabulary = in[WEIGHT].layout->sizes[0], stride = round_up(vocabulary, UNIT);
    int64_t logits_bytes = g->kind == GPU_CUDA ? 512 << 20 : 64 << 20; // tensor cores need many rows
    int64_t most = larger(round_down(logits_bytes / (int64_t)sizeof(float) / stride, UNIT), UNIT);
    int64_t block = tokens <= most ? tokens : round_up(divide_up(tokens, divide_up(tokens, most)), UNIT);

    rows logits = scratch_rows(g, block, stride, TD_F32);
    rows slopes = rounded && has_gradient ? scratch_rows(g, block, stride, TD_BF16) : logits;
    product projection = {{1, 0, vocabulary, width, .out = logits.layout, .rounded = rounded},
                          logits.address};
    set_weights(&projection, &in[WEIGHT]);
    projection.b_is_weight = !has_gradient; // training has no use for a token's bits being its own
    if (rounded) pad_weight(g, &projection, stride);
    int64_t words = projection.shape.columns;
    rows weight = {projection.b, turned(projection.shape.b)}, dweight = {0};
    if (out[DWEIGHT].layout)
        dweight = words > vocabulary ? scratch_rows(g, words, width, TD_F32) : rows_from(&out[DWEIGHT], 0);

    int64_t first = 0;
    do {
        int64_t count = smaller(block, tokens - first);
        rows x = rows_from(&in[X], first);
        projection.shape.rows = count, projection.a = x.address, projection.shape.a = x.layout;
        gpu_multiply(g, projection);
        GPU_LAUNCH(g, gpu_kernel_in(g, "cross_entropy", "score_tokens", NULL), (gpu_grid){count},
                   BUFFER((float *)operand_data(&out[LOSSES]) + first),
                   BUFFER(has_gradient ? slopes.address : NULL), INT32(slopes.layout.dtype),
                   BUFFER(logits.address), INT64(stride), INT64(vocabulary),
                   BUFFER((int32_t *)operand_data(&in[TARGETS]) + first),
                   BUFFER((float *)operand_data(&in[TOKEN_WEIGHTS]) + first),
                   FAULT(g, "linear_cross_entropy: target {} is outside a vocabulary of %lld",
                         (long long)vocabulary));
        if (out[DX].layout)
            multiply(g, (product_shape){1, count, width, words, .rounded = rounded},
                     rows_from(&out[DX], first), slopes, weight, false);
        if (out[DWEIGHT].layout)
            multiply(g, (product_shape){1, words, width, count, .rounded = rounded}, dweight,
                     (rows){slopes.address, turned(slopes.layout)}, x, first > 0);
    } while ((first += block) < tokens);

    if (!out[DWEIGHT].layout || words == vocabulary) return;
    rows result = rows_from(&out[DWEIGHT], 0);
    copy_matrices(g, result.address, result.layout, dweight.address, dweight.layout, 1, vocabulary, width);
}
