// Random tensors. A draw depends only on the generator's seed and on how many draws came before it, never on
// the thread count. A captured draw gives fresh numbers at each replay. C leaves the order of a call's
// arguments open, so give each draw from one generator a statement of its own. Not for cryptography.
#ifndef TREADLE_RANDOM_H
#define TREADLE_RANDOM_H

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_generator td_generator;

// The generator is yours to destroy; plans that draw from it may outlive it. Destroying NULL is allowed.
td_generator *td_generator_create(td_context *c, uint64_t seed);
void td_generator_destroy(td_context *c, td_generator *generator);

// Its whole state, borrowed from it: i64 [2], the seed and the number of draws so far. Copy from it to save
// the generator, and into it to restore or reseed it.
td_tensor *td_generator_state(const td_generator *generator);

typedef struct td_normal_options {
    double mean;
    double std;     // default: 1
    td_dtype dtype; // a float
} td_normal_options;

td_tensor *td_normal(td_context *c, td_generator *generator, td_shape shape, td_normal_options options);

typedef struct td_uniform_options {
    double low, high; // values lie in [low, high); default, when both are 0: [0, 1)
    td_dtype dtype;   // a float
} td_uniform_options;

td_tensor *td_uniform(td_context *c, td_generator *generator, td_shape shape, td_uniform_options options);

// i64, uniform in [low, high).
td_tensor *td_random_integers(td_context *c, td_generator *generator, td_shape shape, int64_t low,
                              int64_t high);

// i64 [count]: 0 .. count - 1 in random order.
td_tensor *td_permutation(td_context *c, td_generator *generator, int64_t count);

// `count` random rows of x, along axis 0, with a gradient. Without replacement no row comes twice.
td_tensor *td_sample_rows(td_context *c, td_generator *generator, td_tensor *x, int64_t count,
                          bool with_replacement);

// Calls `element` once for each element, in row-major order, with a fresh number uniform in [0, 1). It counts
// as one draw, and fails under capture.
td_tensor *td_from_random(td_context *c, td_generator *generator, td_dtype dtype, td_shape shape,
                          double (*element)(double uniform, void *user), void *user);

// Zeroes each element of the float tensor x with this probability, taken to the nearest 1 / 65,536, and
// divides the others by 1 - probability. It has a gradient. With probability 0 it draws nothing, and the
// result is x itself.
td_tensor *td_dropout(td_context *c, td_generator *generator, td_tensor *x, double probability);

// These fill `out` with what a draw of its shape would give, and return it. Its dtype must be the result's.
// None can run in place: dropout may be given x as `out`, but makes a mask and a scaled copy all the same.
td_tensor *td_normal_into(td_context *c, td_tensor *out, td_generator *generator, td_normal_options options);
td_tensor *td_uniform_into(td_context *c, td_tensor *out, td_generator *generator,
                           td_uniform_options options);
td_tensor *td_random_integers_into(td_context *c, td_tensor *out, td_generator *generator, int64_t low,
                                   int64_t high);
td_tensor *td_permutation_into(td_context *c, td_tensor *out, td_generator *generator, int64_t count);
td_tensor *td_sample_rows_into(td_context *c, td_tensor *out, td_generator *generator, td_tensor *x,
                               int64_t count, bool with_replacement);
td_tensor *td_dropout_into(td_context *c, td_tensor *out, td_generator *generator, td_tensor *x,
                           double probability);

TD_API_END
#endif
