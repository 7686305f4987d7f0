// Cutting a product into blocks that suit the cache and the threads.
#include "device/cpu/kernels/nest.h"

#include <math.h>

#include "device/cpu/kernels/interpreter.h"
#include "device/cpu/kernels/product.h"
#include "device/cpu/vector/vector.h"

enum {
    FEWEST_HELD = 256, // lines in a chunk, below which packing the strips again costs more than slabs do
    MOST_HELD = 2048,
    FEWEST_OWN_ROWS = 64,
    FEWEST_SUMS = 8192, // of a strip of encoded weights, to be worth an epilogue
};

static int64_t held_bytes(const cpu *machine) {
    return larger(machine->cache_size / 2, 384 << 10);
}

static int64_t most_held_bytes(const cpu *machine) {
    return larger(held_bytes(machine), 1 << 20);
}

int64_t product_scratch(const cpu *machine) {
    return most_held_bytes(machine) * 9 / 8 + STRIP_BYTES + SUMS_BYTES + INTERPRETER_SCRATCH +
           DECODING_SCRATCH;
}

// The size of the equal parts, in whole units and of at most about `most`, that `total` is cut into.
static int64_t even_part(int64_t total, int64_t most, int64_t unit) {
    return round_up(divide_up(total, divide_up(total, larger(round_down(most, unit), unit))), unit);
}

void choose_blocks(nest *n, const cpu *machine, int64_t threads) {
    const tiling *t = n->tiling;
    n->held = n->symmetric || (n->lines[RIGHT] <= n->lines[LEFT] && !n->right_encoding) ? RIGHT : LEFT;
    n->streamed = !n->held;
    int64_t held = n->lines[n->held], streamed = n->lines[n->streamed], width = t->width[n->streamed];

    // Many threads pack least when each one's part of the result is about square.
    int64_t wanted = smaller(held, MOST_HELD);
    if (threads > 2)
        wanted =
            smaller(wanted, (int64_t)(1.5 * sqrt((double)held * (double)streamed / (double)threads)) + 1);
    // Encoded weights cost nothing to stream again, so each thread keeps to rows of its own if there are
    // enough.
    if (n->right_encoding) wanted = smaller(wanted, larger(divide_up(held, threads), FEWEST_OWN_ROWS));
    // Weights are decoded again for each chunk, so fewer chunks are worth more of the cache.
    int64_t bytes = held_bytes(machine);
    if (n->decoded.buffer) bytes = smaller(bytes * 3 / 2, most_held_bytes(machine));
    int64_t room = bytes / t->element_bytes, depth = round_up(larger(n->depth, 1), t->depth_unit);
    int64_t deepest = SLAB_BYTES / t->element_bytes;
    bool one_slab = depth <= deepest && room / depth >= smaller(wanted, FEWEST_HELD);
    n->chunk =
        even_part(held, smaller(round_up(wanted, t->width[n->held]), one_slab ? room / depth : SLAB_LINES),
                  t->width[n->held]);
    n->slab = one_slab ? depth : even_part(depth, smaller(room / n->chunk, deepest), t->depth_block);
    // With neither side to pack, the weights are read straight through, and by as few threads as can be.
    if (n->convolution && n->right_encoding) {
        int64_t most =
            depth * streamed <= 1 << 15 ? 4 * FEWEST_HELD : FEWEST_HELD; // few weights, short tasks
        int64_t parts =
            larger(divide_up(held, most), smaller(threads * width / streamed, held / FEWEST_OWN_ROWS));
        n->chunk =
            round_up(divide_up(held, parts > threads ? round_up(parts, threads) : parts), t->width[LEFT]);
        n->slab = depth, one_slab = true;
    }
    n->chunks = divide_up(held, n->chunk);

    // A symmetric product's strips begin on the diagonal, so they are whole tiles both ways.
    n->strip = n->streamed == RIGHT ? 2 * WIDEST_TILE : t->writes_extra_rows ? width : 48;
    if (n->right_encoding)
        n->strip = clamped(round_down(FEWEST_SUMS / smaller(held, n->chunk), WIDEST_TILE), n->strip,
                           one_slab ? FEWEST_SUMS / 8 : SLAB_LINES);
    n->unit = n->streamed == RIGHT || t->writes_extra_rows ? width : LANES;
    if (n->symmetric)
        n->unit = n->strip = round_up(n->strip, t->width[RIGHT]) == n->strip ? n->strip : MOST_STRIP;
    int64_t runs = divide_up(streamed, n->slab < n->depth ? round_down(SLAB_LINES, n->unit) : n->strip);
    n->runs = smaller(round_up(runs, n->chunks % threads ? threads : 1), divide_up(streamed, n->unit));
}
