// Thin products, straight from the operands' memory. One factor has few lines. Each of those is either dotted
// with the other's lines, or gives the weights of a sum of its columns: whichever reads it in order.
// A vec holds floats or, if `wide`, doubles.
#include "device/cpu/kernels/thin_product.h"

#include "device/cpu/kernels/product.h"
#include "device/cpu/kernels/staging.h"
#include "device/cpu/vector/vector.h"

enum { TINY_PRODUCT = 512, BLOCK_SUMS = 2048, BAND = 8, DOT_BLOCK = 256 * LANES };

INLINE vec multiply_add(bool wide, vec a, vec b, vec c) {
    return wide ? (vec)dvec_fma((dvec)a, (dvec)b, (dvec)c) : vec_fma(a, b, c);
}

INLINE vec added(bool wide, vec a, vec b) {
    return wide ? (vec)((dvec)a + (dvec)b) : a + b;
}

// Pointers and counts are in floats from here on, so a double takes two.
INLINE void dot(bool wide, float *sum, const float *a, const float *b, int64_t count) {
    vec total = {0};
    for (int64_t i = 0; i < count;) {
        vec sums[4] = {0};
        int64_t end = smaller(i + DOT_BLOCK, count);
        for (; i + 4 * LANES <= end; i += 4 * LANES) {
            UNROLLED for (int k = 0; k < 4; k++) {
                sums[k] =
                    multiply_add(wide, vec_load(a + i + k * LANES), vec_load(b + i + k * LANES), sums[k]);
            }
        }
        for (; i < end; i += LANES)
            sums[0] =
                multiply_add(wide, vec_load_up_to(a + i, end - i), vec_load_up_to(b + i, end - i), sums[0]);
        total = added(wide, total, added(wide, added(wide, sums[0], sums[1]), added(wide, sums[2], sums[3])));
    }
    UNROLLED for (int half = LANES / 2; half > wide; half /= 2) {
        total = added(wide, total, (vec)vec_exchange((ivec)total, half));
    }
    memcpy(sum, &total, sizeof(float) << wide);
}

// sums[j] += the sum over `band` rows k of weights[k] * rows[k, j], or = if it `starts` them.
INLINE void add_band(bool wide, int64_t band, bool starts, float *sums, const float *weights,
                     int64_t weight_stride, const float *rows, int64_t row_stride, int64_t count) {
    vec factors[BAND] = {0};
    UNROLLED for (int k = 0; k < BAND; k++) {
        if (k == band) break;
        const void *weight = weights + k * weight_stride;
        factors[k] = wide ? (vec)(*(const double *)weight - (dvec){0}) : vec_splat(*(const float *)weight);
    }
    for (int64_t j = 0; j < count; j += LANES) {
        vec sum = {0};
        UNROLLED for (int k = 0; k < BAND; k++) {
            if (k == band) break;
            sum = multiply_add(wide, factors[k], vec_load_up_to(rows + k * row_stride + j, count - j), sum);
        }
        vec_store_up_to(sums + j, starts ? sum : added(wide, vec_load_up_to(sums + j, count - j), sum),
                        count - j);
    }
}

// sums [rows, columns] = few [rows, depth] x transpose(many [columns, depth]).
INLINE void multiply_block(bool wide, matrix sums, matrix few, matrix many, int64_t rows, int64_t columns,
                           int64_t depth) {
    int64_t floats = 1 + wide, few_step = few.column_stride * floats, many_step = many.column_stride * floats;
    for (int64_t row = 0; row < rows; row++) {
        float *to = (float *)sums.data + row * sums.row_stride * floats;
        const float *a = (const float *)few.data + row * few.row_stride * floats, *b = many.data;
        for (int64_t j = 0; many.row_stride != 1 && j < columns; j++)
            dot(wide, to + j * floats, a, b + j * many.row_stride * floats, depth * floats);
        for (int64_t k = 0, band; many.row_stride == 1 && k < depth; k += band) {
            const float *weights = a + k * few_step, *next = b + k * many_step;
            band = smaller(depth - k, BAND);
            if (band == BAND)
                add_band(wide, BAND, k == 0, to, weights, few_step, next, many_step, columns * floats);
            else
                add_band(wide, band, k == 0, to, weights, few_step, next, many_step, columns * floats);
        }
    }
}

// The product as it is worked out: transposed, if only the right factor is a vector.
typedef struct thin_product {
    const launch *launch;
    bool turned;
    int64_t rows, columns, depth;
} thin_product;

static matrix oriented(const thin_product *p, const operand *o, int64_t index) {
    matrix m = matrix_in_batch(o, p->launch->outputs[0].layout, index);
    return p->turned ? matrix_transposed(m) : m;
}

static matrix few_lines(const thin_product *p, int64_t index) {
    return oriented(p, &p->launch->inputs[p->turned], index);
}

static matrix many_lines(const thin_product *p, int64_t index) {
    return matrix_transposed(oriented(p, &p->launch->inputs[!p->turned], index));
}

static void run_block(worker *w, const thin_product *p, int64_t index, int64_t row, int64_t column,
                      int64_t rows, int64_t columns) {
    const launch *l = p->launch;
    const program *epilogue = &((const product_options *)l->options)->epilogue;
    matrix inputs[PROGRAM_INPUTS], outputs[PROGRAM_OUTPUTS];
    matrix few = matrix_at(few_lines(p, index), row, 0), many = matrix_at(many_lines(p, index), column, 0);
    outputs[0] = matrix_at(oriented(p, l->outputs, index), row, column);
    bool direct = epilogue->length == 1 && epilogue->output_count == 1 && outputs[0].column_stride == 1;
    inputs[0] = direct ? outputs[0] : dense_rows(scratch_after_interpreter(w), columns, few.dtype);
    if (few.dtype == TD_F32)
        multiply_block(false, inputs[0], few, many, rows, columns, p->depth);
    else
        multiply_block(true, inputs[0], few, many, rows, columns, p->depth);
    if (direct) return;
    for (int i = 1; i < epilogue->input_count; i++)
        inputs[i] = matrix_at(oriented(p, &l->inputs[i + 1], index), row, column);
    for (int i = 1; i < epilogue->output_count; i++)
        outputs[i] = matrix_at(oriented(p, &l->outputs[i], index), row, column);
    interpret(epilogue, inputs, outputs, rows, columns, w->own);
}

static bool plan_product(thin_product *p, const launch *l) {
    const product_options *o = l->options;
    const layout *a = l->inputs[0].layout, *result = l->outputs[0].layout;
    if (o->b_is_weight || o->symmetric || o->precision != TD_PRECISION_F32 ||
        l->inputs[1].encoding != ENCODING_PLAIN || (a->dtype != TD_F32 && a->dtype != TD_F64))
        return false;
    int64_t m = result->sizes[result->rank - 2], n = result->sizes[result->rank - 1],
            k = a->sizes[a->rank - 1];
    *p = n == 1 ? (thin_product){l, true, n, m, k} : (thin_product){l, false, m, n, k};
    bool is_thin = p->rows == 1 || k == 1 || m * n <= TINY_PRODUCT / larger(k, 1);
    matrix few = few_lines(p, 0), many = many_lines(p, 0);
    return is_thin && k > 0 && (many.row_stride == 1 || (many.column_stride == 1 && few.column_stride == 1));
}

bool run_thin_product(worker *w, const launch *l) {
    thin_product p;
    if (!plan_product(&p, l)) return false;
    int64_t batch = layout_count(l->outputs[0].layout) / (p.rows * p.columns);
    int64_t sharers = divide_up(w->team->count, batch * p.rows);
    int64_t strips = round_up(divide_up(p.columns, BLOCK_SUMS), sharers);
    int64_t width = round_up(divide_up(p.columns, strips), LANES), height = BLOCK_SUMS / width;
    int64_t across = divide_up(p.columns, width), down = divide_up(p.rows, height);

    share tasks = team_share(w->team, batch * down * across, 1);
    int64_t index = tasks.first / (down * across), row = tasks.first / across % down * height;
    int64_t column = tasks.first % across * width;
    for (int64_t task = tasks.first; task < tasks.end; task++) {
        run_block(w, &p, index, row, column, smaller(height, p.rows - row),
                  smaller(width, p.columns - column));
        if ((column += width) >= p.columns) column = 0, row += height;
        if (row >= p.rows) row = 0, index++;
    }
    return true;
}
