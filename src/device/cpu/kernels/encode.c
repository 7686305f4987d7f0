// Laying out a weight matrix once for inference, and reading rows of a table, encoded or not.
#include "device/cpu/kernels/encode.h"

#include "device/cpu/tilings/encoded.h"

enum { PACKED_BYTES = 2 * LANES * LARGE_BLOCK * 4 };

static int64_t panel_lines(encoding e) {
    return encoding_is_quantised(e) ? PANEL_LINES : 2 * LANES;
}

// One panel. Halves pass through the f32 packer, which changes none of them.
static void encode_floats(worker *w, const operand *out, int64_t line, matrix from, int64_t lines) {
    int64_t depth = out->layout->sizes[1];
    for (int64_t at = 0; at < depth; at += LARGE_BLOCK) {
        int64_t count = smaller(depth - at, LARGE_BLOCK);
        char *to = encoded_panels(out->buffer, out->encoding, depth, line, at).data;
        ISA(f32_tiling)
            .pack[RIGHT]((panels){from.dtype == TD_F32 ? to : w->own}, matrix_at(from, 0, at), lines, count);
        for (int64_t i = 0; from.dtype != TD_F32 && i < round_up(count, LANES) * 2 * LANES; i += LANES)
            row_store(to, from.dtype, i, vec_load((float *)w->own + i), LANES);
    }
}

INLINE void store_plane(slice s, int first, int width, const vec words[SLICE_WORDS], int vector) {
    for (int i = 0; i < width; i++) {
        uvec bits = {0};
        for (int word = i; word < SLICE_WORDS; word += width)
            bits |= ((uvec)words[word] >> first & plane_mask(width)) << plane_shift(width, word);
        vec_store(plane_vector(s, first, width, i, vector), (vec)bits);
    }
}

INLINE void store_codes(slice s, int bits, const vec words[SLICE_WORDS], int vector) {
    store_plane(s, 0, low_plane(bits), words, vector);
    store_plane(s, low_plane(bits), bits - low_plane(bits), words, vector);
}

static void store_scales(slice s, const encoding_form *f, const quantised lines[LANES], int index,
                         int vector) {
    for (int lane = 0; lane < LANES; lane++) {
        const quantised *q = &lines[lane];
        memcpy(s.scales + (vector * LANES + lane) * 2, &q->scales[index], 2);
        if (f->has_minimum) memcpy(s.minima + (vector * LANES + lane) * 2, &q->minima[index], 2);
        for (int group = 0; f->block > SLICE && group < f->block / f->group; group += 4) {
            memcpy(group_vector(s.group_scales, group, vector) + lane * 4, q->group_scales + group, 4);
            if (f->has_minimum)
                memcpy(group_vector(s.group_minima, group, vector) + lane * 4, q->group_minima + group, 4);
        }
    }
}

// `count` elements of one vector of lines, to the slices that begin at `to`.
static void store_slices(char *to, encoding e, const quantised lines[LANES], int count, int vector) {
    const encoding_form *f = &encoding_forms[e];
    vec words[LARGE_BLOCK / 4];
    for (int word = 0; word < count / 4; word += LANES) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) words[word + lane] =
            vec_load(lines[lane].codes + 4 * word);
        vec_transpose(words + word);
    }
    for (int index = 0; index < count / SLICE; index++) {
        slice s = slice_of(to, e, index);
        const vec *own = words + index * SLICE_WORDS;
        switch (f->bits) { // a constant makes the shifts so
        case 8: store_codes(s, 8, own, vector); break;
        case 6: store_codes(s, 6, own, vector); break;
        case 5: store_codes(s, 5, own, vector); break;
        case 4: store_codes(s, 4, own, vector); break;
        default: store_codes(s, f->bits, own, vector);
        }
        if (f->block == SLICE || index == 0) store_scales(s, f, lines, index, vector);
    }
}

// One panel, from rows of a file's bytes. The lines that it lacks repeat the last.
static void encode_blocks(const operand *out, int64_t line, matrix from, int64_t lines) {
    encoding e = out->encoding;
    int64_t depth = out->layout->sizes[1];
    quantised blocks[LANES] = {0};
    for (int vector = 0; vector < PANEL_VECTORS; vector++)
        for (int64_t at = 0; at < depth; at += LARGE_BLOCK) {
            int count = (int)smaller(depth - at, LARGE_BLOCK);
            matrix bytes = matrix_at(from, 0, encoding_bytes(e, at));
            for (int lane = 0; lane < LANES; lane++)
                quantised_read(&blocks[lane], e, matrix_row(bytes, smaller(vector * LANES + lane, lines - 1)),
                               count);
            store_slices(encoded_panels(out->buffer, e, depth, line, at).data, e, blocks, count, vector);
        }
}

static void encode_run(worker *w, const launch *l) {
    const operand *out = &l->outputs[0];
    bool has_blocks = encoding_is_quantised(out->encoding);
    int64_t first = *(const int64_t *)l->options, rows = l->inputs[0].layout->sizes[0];
    int64_t width = panel_lines(out->encoding);
    for (int64_t panel; (panel = team_next(w->team, divide_up(rows, width))) >= 0;) {
        matrix from = matrix_at(operand_matrix(&l->inputs[0]), panel * width, 0);
        int64_t line = first + panel * width, lines = smaller(rows - panel * width, width);
        has_blocks ? encode_blocks(out, line, from, lines) : encode_floats(w, out, line, from, lines);
    }
}

static kernel_needs encode_needs(const cpu *machine, const launch *l) {
    (void)machine;
    const layout *in = l->inputs[0].layout;
    return (kernel_needs){.own = PACKED_BYTES,
                          .bytes = 8 * (double)in->sizes[0] * (double)l->outputs[0].layout->sizes[1]};
}

const cpu_kernel ISA(encode_kernel) = {encode_needs, encode_run};

static void decode_blocks(float *to, const operand *table, int64_t line) {
    encoding e = table->encoding;
    const encoding_form *f = &encoding_forms[e];
    int64_t depth = table->layout->sizes[1];
    char *panel = encoded_panels(table->buffer, e, depth, round_down(line, PANEL_LINES), 0).data;
    int vector = (int)(line % PANEL_LINES / LANES), lane = (int)(line % LANES);
    for (int64_t at = 0; at < depth; at += f->group) {
        slice s = slice_of(panel, e, at / SLICE);
        int first = (int)(at % SLICE), group = first / f->group;
        float scale = slice_scale(s, e, group, vector)[lane];
        float minimum = f->has_minimum ? slice_minimum(s, e, group, vector)[lane] : -0.0f;
        for (int i = first; i < first + f->group; i += 4) {
            uint32_t codes = slice_codes(s, e, i / 4, vector)[lane];
            for (int byte = 0; byte < 4; byte++)
                *to++ = scale * (float)((int)(codes >> 8 * byte & 0xff) - f->zero) + minimum;
        }
    }
}

static void decode_floats(float *to, const operand *table, int64_t line) {
    int64_t depth = table->layout->sizes[1], width = 2 * LANES;
    char *panel = encoded_panels(table->buffer, table->encoding, depth, round_down(line, width), 0).data;
    for (int64_t i = 0; i < depth; i++)
        to[i] = row_load(panel, encoding_dtype(table->encoding), i * width + round_down(line % width, LANES),
                         LANES)[line % LANES];
}

// LANES lines from `line`, at the SLICE depths from `at`: a vector for each depth, `step` vectors apart.
INLINE void decode_slice(vec *depths, int64_t step, const decoded_factor *table, int64_t line, int64_t at,
                         encoding e) {
    const encoding_form f = encoding_forms[e];
    int64_t depth = table->columns, width = panel_lines(e);
    char *panel = encoded_panels(table->buffer, e, depth, round_down(line, width), 0).data;
    int vector = (int)(line % width / LANES);
    if (!encoding_is_quantised(e)) {
        for (int64_t first = 0; first < smaller(depth - at, SLICE); first += LANES)
            UNROLLED for (int i = 0; i < LANES; i++) depths[(first + i) * step] =
                row_load(panel, encoding_dtype(e), (at + first + i) * width + vector * LANES, LANES);
        return;
    }
    slice s = slice_of(panel, e, at / SLICE);
    for (int group = 0; group < SLICE / f.group; group++) {
        vec scale = slice_scale(s, e, group, vector);
        vec minimum = f.has_minimum ? slice_minimum(s, e, group, vector) : vec_splat(-0.0f);
        for (int word = group * f.group / 4; word < (group + 1) * f.group / 4; word++) {
            uvec codes = slice_codes(s, e, word, vector);
            UNROLLED for (int byte = 0; byte < 4; byte++) depths[(4 * word + byte) * step] =
                scale * __builtin_convertvector((ivec)(codes >> 8 * byte & 0xff) - f.zero, vec) + minimum;
        }
    }
}

INLINE void decode_block(vec *to, int64_t step, const decoded_factor *table, share rows, share columns,
                         encoding e) {
    for (int64_t row = rows.first; row < rows.end; row += LANES)
        for (int64_t at = columns.first; at < columns.end; at += SLICE)
            decode_slice(to + (at - columns.first) * step + (row - rows.first) / LANES, step, table, row, at,
                         e);
}

// A block of the table [rows, columns] in `scratch`. Its rows are adjacent there, as they are in a panel.
static matrix decoded(vec *scratch, const decoded_factor *table, share rows, share columns) {
    int64_t step = divide_up(rows.end - rows.first, LANES), skipped = columns.first % SLICE;
    step += table->turned; // which keeps long columns in different cache sets
    columns.first -= skipped;
    switch (table->encoding) { // a constant makes the commonest quicker
    case ENCODING_BF16: decode_block(scratch, step, table, rows, columns, ENCODING_BF16); break;
    case ENCODING_Q8_0: decode_block(scratch, step, table, rows, columns, ENCODING_Q8_0); break;
    case ENCODING_Q4_K: decode_block(scratch, step, table, rows, columns, ENCODING_Q4_K); break;
    default: decode_block(scratch, step, table, rows, columns, table->encoding);
    }
    return (matrix){scratch + skipped * step, 1, step * LANES, TD_F32};
}

void pack_decoded(const tiling *t, panels to, const decoded_factor *from, share lines, share depth,
                  void *scratch) {
    for (int64_t first = lines.first; first < lines.end; first += SLICE) {
        share few = {first, smaller(first + SLICE, lines.end)};
        matrix values = from->turned ? matrix_transposed(decoded(scratch, from, depth, few))
                                     : decoded(scratch, from, few, depth);
        t->pack[RIGHT](panels_at(t, RIGHT, to, first - lines.first, 0), values, few.end - first,
                       depth.end - depth.first);
    }
}

int64_t foresee_decoded(lookahead *ahead, const decoded_factor *from, share lines, share depth) {
    share rows = from->turned ? depth : lines, columns = from->turned ? lines : depth;
    encoding e = from->encoding;
    int64_t block = larger(encoding_forms[e].block, WIDEST_TILE), first = round_down(columns.first, block);
    panels start = encoded_panels(from->buffer, e, from->columns, rows.first, first);
    return lookahead_add(ahead, (matrix){start.data, start.pitch, 1, TD_U8},
                         divide_up(rows.end - rows.first, panel_lines(e)),
                         panel_lines(e) * encoded_line_bytes(e, round_up(columns.end - first, block)));
}

INLINE void decode_lines(matrix to, const operand *table, share lines, encoding e) {
    int64_t depth = table->layout->sizes[1];
    vec depths[SLICE] = {{0}};
    for (int64_t line = lines.first; line < lines.end; line += LANES)
        for (int64_t at = 0; at < depth; at += SLICE) {
            decode_slice(depths, 1, &(decoded_factor){table->buffer, e, depth}, line, at, e);
            for (int64_t first = 0; first < smaller(depth - at, SLICE); first += LANES) {
                vec_transpose(depths + first);
                for (int64_t i = 0; i < smaller(lines.end - line, LANES); i++)
                    vec_store_up_to((float *)matrix_row(to, line + i) + at + first, depths[first + i],
                                    depth - at - first);
            }
        }
}

// A whole matrix, as training with an adapter in f32 needs each of them twice a step.
static void decode_all(worker *w, matrix to, const operand *table) {
    share lines = team_share(w->team, table->layout->sizes[0], LANES);
    if (table->encoding == ENCODING_BF16) // a constant makes the commonest quicker
        decode_lines(to, table, lines, ENCODING_BF16);
    else
        decode_lines(to, table, lines, table->encoding);
}

static void rows_run(worker *w, const launch *l) {
    const operand *table = &l->inputs[0];
    if (table->encoding != ENCODING_PLAIN && !l->inputs[1].layout) {
        decode_all(w, operand_matrix(&l->outputs[0]), table);
        return;
    }
    const int64_t *sizes = table->layout->sizes;
    const void *ids = operand_data(&l->inputs[1]);
    bool wide_ids = ids && l->inputs[1].layout->dtype == TD_I64;
    matrix y = operand_matrix(&l->outputs[0]), plain = operand_matrix(table);
    share rows = team_share(w->team, l->outputs[0].layout->sizes[0], 1);
    for (int64_t row = rows.first; row < rows.end; row++) {
        int64_t id = wide_ids ? ((const int64_t *)ids)[row] : ids ? ((const int32_t *)ids)[row] : row;
        float *to = matrix_row(y, row);
        if (id < 0 || id >= sizes[0])
            cpu_fault(w, "embedding: id %lld is outside a table of %lld rows", (long long)id,
                      (long long)sizes[0]);
        else if (table->encoding == ENCODING_PLAIN)
            memcpy(to, matrix_row(plain, id), (size_t)sizes[1] * sizeof(float));
        else if (encoding_is_quantised(table->encoding))
            decode_blocks(to, table, id);
        else
            decode_floats(to, table, id);
    }
}

static kernel_needs rows_needs(const cpu *machine, const launch *l) {
    (void)machine;
    return (kernel_needs){.bytes = 8 * (double)layout_count(l->outputs[0].layout)};
}

const cpu_kernel ISA(rows_kernel) = {rows_needs, rows_run};
