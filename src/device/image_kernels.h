// The kernels of images and signals: their operands, as inputs -> outputs, and their options. Only a device
// that has_image_kernels is given them; for any other, the ops are composed of others. Unless a kernel says
// otherwise, operands are contiguous f32. Those marked ? may be absent.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define IMAGE_KERNELS(X)                                                                                     \
    X(BLEND, blend)                                                                                          \
    X(BLEND_GRADIENT, blend_gradient)                                                                        \
    X(CHANNEL_NORM, channel_norm)                                                                            \
    X(CHANNEL_NORM_GRADIENT, channel_norm_gradient)                                                          \
    X(FOURIER, fourier)

// BLEND: x [outer, size, inner], slices [taps, count], weights [taps, count] -> y [outer, count, inner].
// Slice i of y is the sum over the taps of weights[tap, i] times slice slices[tap, i] of x.
// BLEND_GRADIENT: dy, slices, weights -> dx.
// `slices` is i64, and in range.

// CHANNEL_NORM: x [batch, channels, area], weight? [channels], bias?, centres? -> y, means?, variances?.
// CHANNEL_NORM_GRADIENT: dy, x, weight?, means, variances -> dx, dweight and dbias, both [batch, channels].
// The statistics are [batch * groups], or without groups, [channels] over the whole batch. Given centres
// [channels], and a group for each channel, none are taken, and y is (x - centre) * weight + bias.
typedef struct channel_norm_options {
    int64_t groups;
    double epsilon;
} channel_norm_options;

// A batch norm of vectors. Its dweight and dbias are summed already, as [1, channels].
static inline bool norm_is_by_columns(const channel_norm_options *o, int64_t area) {
    return o->groups == 0 && area == 1;
}

// FOURIER: x [..., signals, samples, parts], factors? -> the first frequencies of each signal's transform,
// [..., signals, frequencies, parts]. Any strides. Parts are the real and, if there are two, the imaginary.
// x is multiplied by the factors, which have its shape but for the parts, and padded with zeros to `length`.
enum { LONGEST_FOURIER = 2048, LARGEST_RADIX = 128 }; // no prime factor of the length is larger

typedef struct fourier_options {
    int64_t length;
    int64_t sign;   // of the exponents: -1 forward, 1 backward
    int64_t period; // unless 0, frequency k of signal j is turned by j * k / period of a circle
    double scale;
} fourier_options;
