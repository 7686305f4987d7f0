// The one loop nest of matrix products.
//
// A thread holds a chunk of one operand, packed, in its own cache, and streams strips of the other past it,
// packing each just before use. Threads share nothing but the tasks, so there is no barrier. When the depth
// is too great for a useful chunk to fit, it is cut into slabs, and a task keeps its sums between them.
// Each sum is formed a depth block at a time, in order, so no choice made here changes a bit of the result.
#include "device/cpu/kernels/product.h"

#include "device/cpu/kernels/nest.h"

#include "device/cpu/kernels/depthwise.h"
#include "device/cpu/kernels/interpreter.h"
#include "device/cpu/kernels/thin_product.h"
#include "device/cpu/kernels/windows.h"
#include "device/cpu/kernels/winograd.h"
#include "device/cpu/tilings/encoded.h"

enum { STREAM_BYTES = 8192 }; // how far ahead of the tiles encoded weights are asked for

// The matrices of one product of a batch. The factors are [lines, depth].
typedef struct operands {
    matrix factors[2], inputs[PROGRAM_INPUTS], outputs[PROGRAM_OUTPUTS];
    int64_t group; // of a convolution, whose only matrix is the right factor
} operands;

// One worker's state.
typedef struct progress {
    const nest *nest;
    operands at;
    char *packed[2], *sums, *interpreter, *decoding;
    const void *held_source; // what is packed on the held side: from which matrix, line and depth
    int64_t held_first, held_at;
    lookahead ahead;
} progress;

// Each depth block of a slab is packed by itself, one after another.
static panels slab_panels(const progress *p, side s, int64_t lines, int64_t at, int64_t depth) {
    const tiling *t = p->nest->tiling;
    if (s == LEFT && p->nest->convolution)
        return (panels){p->packed[s], t->width[s] * (int64_t)sizeof(int64_t)};
    return panels_for(t, s, p->packed[s] + at / t->depth_block * packed_bytes(t, s, lines, t->depth_block),
                      depth);
}

static panels encoded_at(const progress *p, int64_t line, int64_t at) {
    return encoded_panels(p->at.factors[RIGHT].data, p->nest->right_encoding, p->nest->depth, line, at);
}

static void pack_slab(const progress *p, side s, share lines, share slab) {
    const tiling *t = p->nest->tiling;
    int64_t count = lines.end - lines.first;
    if (s == LEFT && p->nest->convolution) {
        find_window_starts(p->nest->convolution, lines, (int64_t *)p->packed[LEFT]);
        return;
    }
    for (int64_t at = slab.first; at < slab.end && !(s == RIGHT && p->nest->right_encoding);
         at += t->depth_block) {
        int64_t depth = smaller(slab.end - at, t->depth_block);
        panels to = slab_panels(p, s, count, at - slab.first, depth);
        if (s == RIGHT && p->nest->decoded.buffer)
            pack_decoded(t, to, &p->nest->decoded, lines, (share){at, at + depth}, p->decoding);
        else
            t->pack[s](to, matrix_at(p->at.factors[s], lines.first, at), count, depth);
    }
}

static void run_epilogue(progress *p, matrix sums, int64_t row, int64_t column, int64_t rows,
                         int64_t columns) {
    const program *epilogue = p->nest->epilogue;
    matrix inputs[PROGRAM_INPUTS] = {sums}, outputs[PROGRAM_OUTPUTS];
    for (int i = 1; i < epilogue->input_count; i++)
        inputs[i] = matrix_at(p->at.inputs[i], row, column);
    for (int i = 0; i < epilogue->output_count; i++)
        outputs[i] = matrix_at(p->at.outputs[i], row, column);
    interpret(epilogue, inputs, outputs, rows, columns, p->interpreter);
}

// Gives the part of a block that lies right of the diagonal's square to its mirror image too.
static void mirror(progress *p, matrix sums, share rows, share columns) {
    int64_t first = larger(columns.first, rows.end);
    if (first < columns.end)
        run_epilogue(p, matrix_transposed(matrix_at(sums, 0, first - columns.first)), first, rows.first,
                     columns.end - first, rows.end - rows.first);
}

// Whether the tiles of this block can be summed right in the output.
static bool sums_in_output(const progress *p, share rows, share columns) {
    const nest *n = p->nest;
    const tiling *t = n->tiling;
    bool plain = n->epilogue->length == 1 && n->epilogue->output_count == 1;
    return plain && !n->symmetric && !n->convolution && p->at.outputs[0].column_stride == 1 &&
           (columns.end - columns.first) % t->width[RIGHT] == 0 &&
           (!t->writes_extra_rows || (rows.end - rows.first) % t->width[LEFT] == 0);
}

static int64_t foresee_strip(progress *p, share lines, share slab) {
    const nest *n = p->nest;
    if (n->streamed == RIGHT && n->decoded.buffer)
        return foresee_decoded(&p->ahead, &n->decoded, lines, slab);
    return lookahead_add(&p->ahead, matrix_at(p->at.factors[n->streamed], lines.first, slab.first),
                         lines.end - lines.first, slab.end - slab.first);
}

// Sets the lookahead to what the epilogue of this block touches, and then to `next`, which is packed after
// it.
static void look_ahead(progress *p, const share block[2], share slab, bool finishes, bool direct,
                       share next_lines, share next_slab) {
    const nest *n = p->nest;
    const tiling *t = n->tiling;
    int64_t rows = block[LEFT].end - block[LEFT].first, columns = block[RIGHT].end - block[RIGHT].first,
            lines = 0;
    lookahead *ahead = &p->ahead;
    lookahead_clear(ahead);
    if (next_lines.first < next_lines.end && next_slab.first < next_slab.end && !n->right_encoding)
        lines += foresee_strip(p, next_lines, next_slab);
    if (n->convolution && finishes) {
        lines += foresee_results(n->convolution, p->at.group, block[LEFT], block[RIGHT], ahead);
        finishes = false;
    }
    for (int i = 0; (finishes || direct) && i < n->epilogue->output_count; i++)
        lines += lookahead_add(ahead, matrix_at(p->at.outputs[i], block[LEFT].first, block[RIGHT].first),
                               rows, columns);
    for (int i = 1; finishes && i < n->epilogue->input_count; i++)
        lines += lookahead_add(ahead, matrix_at(p->at.inputs[i], block[LEFT].first, block[RIGHT].first), rows,
                               columns);
    if (n->right_encoding) {
        panels weights = encoded_at(p, block[RIGHT].first, slab.first);
        matrix bytes = {weights.data + STREAM_BYTES, weights.pitch, 1, TD_U8};
        lines += lookahead_add(ahead, bytes, divide_up(columns, t->width[RIGHT]),
                               encoded_at(p, block[RIGHT].first, slab.end).data - weights.data);
    }
    int64_t steps = divide_up(rows, t->width[LEFT]) * divide_up(columns, t->width[RIGHT]) *
                    divide_up(slab.end - slab.first, t->depth_unit);
    ahead->rate = (int)smaller(divide_up(lines, larger(steps, 1)), n->right_encoding ? 64 : 8);
}

// Multiplies the packed strip with the held chunk over one slab. `skipped` columns of the chunk are left out.
static void multiply_slab(progress *p, matrix sums, const share block[2], int64_t skipped, share slab) {
    const nest *n = p->nest;
    const tiling *t = n->tiling;
    int64_t rows = block[LEFT].end - block[LEFT].first, columns = block[RIGHT].end - block[RIGHT].first;
    int64_t at = slab.first;
    do {
        int64_t depth = smaller(slab.end - at, t->depth_block);
        window_run runs[LARGE_BLOCK + 1];
        if (n->convolution) find_window_runs(n->convolution, p->at.group, (share){at, at + depth}, runs);
        panels right =
            n->right_encoding
                ? encoded_at(p, block[RIGHT].first, at)
                : panels_at(t, RIGHT, slab_panels(p, RIGHT, skipped + columns, at - slab.first, depth),
                            skipped, 0);
        t->multiply(&(block_product){sums.data, sums.row_stride,
                                     slab_panels(p, LEFT, rows, at - slab.first, depth), right, rows, columns,
                                     depth, at > 0 || n->accumulate, &p->ahead, runs});
    } while ((at += t->depth_block) < slab.end);
}

static share part_of(int64_t first, int64_t size, int64_t end) {
    return (share){first, smaller(first + size, end)};
}

// One slab of one strip of a task.
static void run_strip(progress *p, share chunk, share run, share strip, share slab) {
    const nest *n = p->nest;
    share block[2];
    block[n->held] = chunk;
    block[n->streamed] = strip;
    int64_t skipped = n->symmetric ? larger(strip.first - chunk.first, 0) : 0;
    block[RIGHT].first += skipped;
    if (block[RIGHT].first >= block[RIGHT].end) return;
    pack_slab(p, n->streamed, strip, slab);

    // A stride just off a power of two keeps the rows of sums in different cache sets.
    int64_t stride = round_up(n->held == RIGHT ? n->chunk : run.end - run.first, WIDEST_TILE) + 16,
            done = strip.first - run.first;
    matrix sums = {p->sums, stride, 1, n->tiling->sums};
    sums = n->held == RIGHT ? matrix_at(sums, done, 0) : matrix_at(sums, 0, done);
    bool direct = sums_in_output(p, block[LEFT], block[RIGHT]), finishes = slab.end >= n->depth;
    matrix out = matrix_at(p->at.outputs[0], block[LEFT].first, block[RIGHT].first);
    int64_t rows = block[LEFT].end - block[LEFT].first, columns = block[RIGHT].end - block[RIGHT].first;
    if (direct) sums = out;
    if (!direct && n->accumulate && slab.first == 0)
        interpret(n->epilogue, &out, &sums, rows, columns, p->interpreter);

    bool slab_ends = strip.end == run.end && !finishes;
    share next_lines = slab_ends ? part_of(run.first, n->strip, run.end)
                                 : part_of(strip.end, n->strip, n->lines[n->streamed]);
    share next_slab = part_of(slab_ends              ? slab.end
                              : strip.end == run.end ? 0
                                                     : slab.first,
                              n->slab, n->depth);
    look_ahead(p, block, slab, finishes, direct, next_lines, next_slab);
    // Encoded weights are read in the order that they lie in memory: a panel at a time.
    int64_t at_once = n->right_encoding ? n->tiling->width[RIGHT] : columns;
    for (int64_t column = 0; column < columns; column += at_once)
        multiply_slab(p, matrix_at(sums, 0, column),
                      (share[]){block[LEFT], part_of(block[RIGHT].first + column, at_once, block[RIGHT].end)},
                      skipped, slab);
    if (direct || !finishes) return;
    if (n->convolution)
        finish_windows(n->convolution, p->at.group, sums, block[LEFT], block[RIGHT], p->interpreter);
    else
        run_epilogue(p, sums, block[LEFT].first, block[RIGHT].first, rows, columns);
    if (n->symmetric) mirror(p, sums, block[LEFT], block[RIGHT]);
}

static void run_task(progress *p, int64_t task) {
    const nest *n = p->nest;
    share chunk = part_of(task / n->runs * n->chunk, n->chunk, n->lines[n->held]);
    share run = even_share(n->lines[n->streamed], n->unit, task % n->runs, n->runs);
    if (n->symmetric && run.first >= chunk.end) return;
    int64_t at = 0;
    do {
        share slab = part_of(at, n->slab, n->depth);
        const void *source = matrix_at(p->at.factors[n->held], chunk.first, at).data;
        if (source != p->held_source || chunk.first != p->held_first || at != p->held_at)
            pack_slab(p, n->held, chunk, slab);
        p->held_source = source, p->held_first = chunk.first, p->held_at = at;
        for (int64_t first = run.first; first < run.end; first += n->strip)
            run_strip(p, chunk, run, part_of(first, n->strip, run.end), slab);
    } while ((at += n->slab) < n->depth);
}

static void locate(operands *at, const launch *l, int64_t index) {
    const layout *result = l->outputs[0].layout;
    at->factors[LEFT] = matrix_in_batch(&l->inputs[0], result, index);
    if (at->factors[LEFT].dtype == TD_U8) // in words
        at->factors[LEFT] = float_rows(at->factors[LEFT].data, at->factors[LEFT].row_stride / 4);
    at->factors[RIGHT] = matrix_transposed(matrix_in_batch(&l->inputs[1], result, index));
    for (int i = 2; i < l->input_count; i++)
        at->inputs[i - 1] = matrix_in_batch(&l->inputs[i], result, index);
    for (int i = 0; i < l->output_count; i++)
        at->outputs[i] = matrix_in_batch(&l->outputs[i], result, index);
}

// The left factor and the output have only an address, which tells one group from another.
static void locate_group(operands *at, const launch *l, int64_t group) {
    const operand *b = &l->inputs[1];
    at->group = group;
    at->factors[LEFT] = at->outputs[0] = (matrix){windows_data(l, group)};
    at->factors[RIGHT] = matrix_transposed(matrix_in_batch(b, b->layout, group));
}

// Runs `batch` products. Their operands are those of `l`, or without it, `only`.
static void run_nest(worker *w, nest *n, int64_t batch, const launch *l, const operands *only) {
    choose_blocks(n, w->cpu, divide_up(w->team->count, batch));
    progress p;
    p.nest = n;
    p.held_source = NULL, p.held_first = p.held_at = -1;
    p.interpreter = w->own;
    p.decoding = p.interpreter + INTERPRETER_SCRATCH;
    p.packed[n->streamed] = p.decoding + DECODING_SCRATCH;
    p.sums = p.packed[n->streamed] + STRIP_BYTES;
    p.packed[n->held] = p.sums + SUMS_BYTES;
    p.at.group = 0;
    if (only) p.at = *only;

    tiling_begin(n->tiling);
    int64_t each = n->chunks * n->runs, located = -1;
    for (int64_t task; (task = team_next(w->team, batch * each)) >= 0;) {
        if (l && (located < 0 || task / each != located))
            (n->convolution ? locate_group : locate)(&p.at, l, located = task / each);
        run_task(&p, task % each);
    }
    tiling_end(n->tiling);
}

void multiply_matrices(worker *w, const plain_product *p) {
    program epilogue;
    program_copy(&epilogue, TD_F32, TD_F32);
    nest n = {p->right_encoding ? w->cpu->encoded_tilings[p->right_encoding] : w->cpu->tilings[p->precision],
              &epilogue,
              {p->rows, p->columns},
              p->depth,
              p->right_encoding,
              .accumulate = p->accumulate,
              .decoded = p->decoded};
    run_nest(w, &n, 1, NULL, &(operands){{p->left, p->right}, .outputs = {p->out}});
}

static void product_run(worker *w, const launch *l) {
    const product_options *options = l->options;
    if (options->convolves ? run_depthwise(w, l) || run_winograd(w, l) : run_thin_product(w, l)) return;
    const layout *a = l->inputs[0].layout, *b = l->inputs[1].layout, *result = l->outputs[0].layout;
    encoding encoded = l->inputs[1].encoding;
    decoded_factor decoded = {0};
    if (encoded && !options->convolves && options->precision != TD_PRECISION_F32) {
        bool turned = b->strides[0] != 1;
        decoded = (decoded_factor){l->inputs[1].buffer, encoded, b->sizes[turned], turned};
        encoded = ENCODING_PLAIN;
    }
    nest n = {options->convolves   ? &ISA(windows_tiling)
              : a->dtype == TD_U8  ? w->cpu->byte_tiling
              : encoded            ? w->cpu->encoded_tilings[encoded]
              : a->dtype == TD_F64 ? &ISA(f64_tiling)
              : a->dtype == TD_I64 ? &ISA(i64_tiling)
                                   : w->cpu->tilings[options->precision],
              &options->epilogue,
              {result->sizes[result->rank - 2], b->sizes[b->rank - 1]},
              b->sizes[b->rank - 2],
              encoded,
              options->symmetric,
              .decoded = decoded};
    if (options->convolves) n.convolution = l, n.lines[LEFT] = layout_count(result) / result->sizes[1];
    run_nest(w, &n, layout_count(result) / (n.lines[LEFT] * n.lines[RIGHT]), l, NULL);
}

static kernel_needs product_needs(const cpu *machine, const launch *l) {
    const operand *b = &l->inputs[1];
    double flops =
        2 * (double)layout_count(l->outputs[0].layout) * (double)b->layout->sizes[b->layout->rank - 2];
    double bytes = launch_bytes(l);
    if (b->encoding)
        bytes += (double)(b->layout->sizes[1] * encoded_line_bytes(b->encoding, b->layout->sizes[0]) -
                          4 * layout_count(b->layout));
    bool convolves = ((const product_options *)l->options)->convolves;
    return (kernel_needs){0, larger(product_scratch(machine), convolves ? winograd_scratch(l) : 0), flops,
                          bytes};
}

const cpu_kernel ISA(product_kernel) = {product_needs, product_run};
