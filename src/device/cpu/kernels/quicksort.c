// Quicksort on vectors: keys are partitioned a vector at a time, and short ranges go through a bitonic
// network in registers.
#include "device/cpu/kernels/quicksort.h"

#include "device/cpu/vector/keys.h"

#if defined(ISA_GENERIC_BYTES)
enum { NETWORK_VECTORS = 4 };
#else
enum { NETWORK_VECTORS = VECTOR_BYTES == 64 ? 16 : 8 };
#endif

// Finishes a merge inside one vector, from keys `distance` 32-bit lanes apart down to neighbours.
INLINE ivec merge_lanes(bool wide, ivec x, int distance) {
    UNROLLED for (int bit = LANES / 2; bit > 0; bit /= 2) if (bit <= distance && bit > wide) x =
        keys_order(wide, x, vec_exchange(x, bit), bit);
    return x;
}

INLINE ivec sort_lanes(bool wide, ivec x) {
    UNROLLED for (int run = 1; run < LANES; run *= 2) if (run > wide) x =
        merge_lanes(wide, keys_order(wide, x, vec_exchange(x, 2 * run - 1 - wide), run), run / 2);
    return x;
}

INLINE void order_pair(bool wide, ivec *low, ivec *high) {
    ivec least = keys_min(wide, *low, *high);
    *high = keys_max(wide, *low, *high);
    *low = least;
}

// Merges each two sorted runs of `run` vectors. The upper is reversed, so the two make a bitonic sequence.
INLINE void merge_runs(bool wide, ivec *x, int vectors, int run) {
    ivec y[NETWORK_VECTORS];
    UNROLLED for (int i = 0; i < vectors; i++) y[i] =
        i & run ? vec_exchange(x[i ^ (run - 1)], LANES - 1 - wide) : x[i];
    UNROLLED for (int distance = NETWORK_VECTORS / 2; distance > 0; distance /= 2)
        UNROLLED for (int i = 0; i < vectors; i++) if (distance <= run && !(i & distance))
            order_pair(wide, &y[i], &y[i | distance]);
    UNROLLED for (int i = 0; i < vectors; i++) x[i] = merge_lanes(wide, y[i], LANES / 2);
}

// The places past the last key hold the greatest key there is.
INLINE void sort_vectors(bool wide, int vectors, char *keys, int64_t lanes) {
    ivec x[NETWORK_VECTORS], padding = keys_splat(wide, wide ? INT64_MAX : INT32_MAX);
    UNROLLED for (int i = 0; i < vectors; i++) {
        int64_t left = i < vectors / 2 ? LANES : clamped(lanes - i * LANES, 0, LANES);
        ivec loaded = (ivec)(i < vectors / 2 ? vec_load(keys + i * VECTOR_BYTES)
                                             : vec_load_first(keys + i * VECTOR_BYTES, left));
        x[i] = sort_lanes(wide, loaded | (padding & ~vec_mask_up_to(left)));
    }
    UNROLLED for (int run = 1; run < vectors; run *= 2) merge_runs(wide, x, vectors, run);
    UNROLLED for (int i = 0; i < vectors; i++) {
        if (i < vectors / 2)
            vec_store(keys + i * VECTOR_BYTES, (vec)x[i]);
        else
            vec_store_first(keys + i * VECTOR_BYTES, (vec)x[i], clamped(lanes - i * LANES, 0, LANES));
    }
}

INLINE void sort_short(bool wide, char *keys, int64_t count) {
    int64_t lanes = count << wide;
    if (lanes <= LANES)
        sort_vectors(wide, 1, keys, lanes);
    else if (lanes <= 2 * LANES)
        sort_vectors(wide, 2, keys, lanes);
    else if (lanes <= 4 * LANES || NETWORK_VECTORS == 4)
        sort_vectors(wide, 4, keys, lanes);
    else if (lanes <= 8 * LANES || NETWORK_VECTORS == 8)
        sort_vectors(wide, 8, keys, lanes);
    else
        sort_vectors(wide, NETWORK_VECTORS, keys, lanes);
}

// Moves the keys below `pivot` to the front, and counts them. The others wait in `spare` meanwhile.
INLINE int64_t partition_keys(bool wide, char *keys, char *spare, int64_t count, int64_t pivot) {
    int64_t size = key_size(wide), bytes = count * size, read = 0, low = 0;
    ivec pivots = keys_splat(wide, pivot);
    for (; read + VECTOR_BYTES <= bytes; read += VECTOR_BYTES)
        low += keys_split(wide, (ivec)vec_load(keys + read), pivots, keys + low, spare + read - low);
    for (; read < bytes; read += size) {
        bool below = key_at(wide, keys + read, 0) < pivot;
        memcpy(spare + read - low, keys + read, (size_t)size);
        memcpy(keys + low, spare + read - low, (size_t)size);
        low += below * size;
    }
    memcpy(keys + low, spare, (size_t)(bytes - low));
    return low / size;
}

static int64_t partition(bool wide, char *keys, char *spare, int64_t count, int64_t pivot) {
    return wide ? partition_keys(true, keys, spare, count, pivot)
                : partition_keys(false, keys, spare, count, pivot);
}

static int64_t median(int64_t a, int64_t b, int64_t c) {
    return clamped(a, smaller(b, c), larger(b, c));
}

// A median of medians of 3^depth evenly spaced keys.
static int64_t sampled_pivot(bool wide, const char *keys, int64_t count, int depth) {
    int64_t third = count / 3, found[3];
    for (int i = 0; i < 3; i++)
        found[i] = depth == 1 ? key_at(wide, keys, i * third + third / 2)
                              : sampled_pivot(wide, keys + i * third * key_size(wide), third, depth - 1);
    return median(found[0], found[1], found[2]);
}

// It halves the keys' range, so no input takes more than 64 rounds of it.
static int64_t middle_pivot(bool wide, const char *keys, int64_t count) {
    int64_t least = INT64_MAX, greatest = INT64_MIN;
    for (int64_t i = 0; i < count; i++)
        least = smaller(least, key_at(wide, keys, i)), greatest = larger(greatest, key_at(wide, keys, i));
    return least + (int64_t)(((uint64_t)greatest - (uint64_t)least) / 2);
}

static bool is_short(const sort_job *job, share range) {
    return (range.end - range.first) * key_size(job->wide) <= NETWORK_VECTORS * VECTOR_BYTES;
}

// Leaves in `range` its lower keys, and returns the range of its higher ones. Both may need sorting yet.
static share split(const sort_job *job, share *range, char *spare, bool sample) {
    bool wide = job->wide;
    char *keys = (char *)job->keys + range->first * key_size(wide);
    int64_t count = range->end - range->first;
    int64_t pivot = sample ? sampled_pivot(wide, keys, count,
                                           count < 2048    ? 2
                                           : count < 65536 ? 3
                                                           : 5)
                           : middle_pivot(wide, keys, count);
    int64_t below = partition(wide, keys, spare, count, pivot), done = below;
    if (below == 0) // the keys equal to the pivot are the least, and need no more work
        done =
            pivot == (wide ? INT64_MAX : INT32_MAX) ? count : partition(wide, keys, spare, count, pivot + 1);
    share higher = {range->first + done, range->end};
    range->end = range->first + below;
    return higher;
}

// Sampled pivots get a number of rounds that only an input made against them uses up.
static void quicksort(const sort_job *job, share range, char *spare, int sampled_rounds) {
    while (range.first < job->wanted && !is_short(job, range)) {
        share higher = split(job, &range, spare, sampled_rounds-- > 0);
        quicksort(job, range, spare, sampled_rounds);
        range = higher;
    }
    int64_t count = range.end - range.first;
    if (range.first >= job->wanted || count < 2) return;
    if (job->wide)
        sort_short(true, (char *)job->keys + range.first * 8, count);
    else
        sort_short(false, (char *)job->keys + range.first * 4, count);
}

static char *spare_for(const sort_job *job, share range) {
    return (char *)job->spare + range.first * key_size(job->wide);
}

// Most lines that are not fail within the first block.
INLINE bool is_in_order(bool wide, const void *keys, int64_t count) {
    for (int64_t first = 1; first < count; first += 64) {
        int descents = 0;
        for (int64_t i = first; i < smaller(first + 64, count); i++)
            descents |= key_at(wide, keys, i) < key_at(wide, keys, i - 1);
        if (descents) return false;
    }
    return true;
}

// The team splits every piece in two until there are plenty, and then sorts them as they come.
void sort_keys(team *t, const sort_job *job) {
    int rounds = 2 * (64 - __builtin_clzll((uint64_t)job->count | 1));
    if (t->count == 1) {
        if (!is_short(job, (share){0, job->count}) && (job->wide ? is_in_order(true, job->keys, job->count)
                                                                 : is_in_order(false, job->keys, job->count)))
            return;
        quicksort(job, (share){0, job->count}, job->spare, rounds);
        return;
    }
    if (t->index == 0) job->pieces[0] = (share){0, job->count};
    int64_t pieces = 1;
    for (; pieces < smaller(8 * t->count, SORT_PIECES); pieces *= 2) {
        for (int64_t i = t->index; i < pieces; i += t->count) {
            share *piece = &job->pieces[i];
            bool worth_it = piece->first < job->wanted && piece->end - piece->first > 1024;
            job->pieces[pieces + i] =
                worth_it ? split(job, piece, spare_for(job, *piece), true) : (share){0, 0};
        }
        team_barrier(t);
    }
    for (int64_t i; (i = team_claim(t)) < pieces;)
        quicksort(job, job->pieces[i], spare_for(job, job->pieces[i]), rounds);
    team_barrier(t);
}
