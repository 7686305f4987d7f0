// What convolutions and pools share. Inside them an image has its channels last, so that a window is a few
// long runs of memory.
#pragma once

#include "ops/shared.h"
#include "treadle/convolution.h"

// A td_sliding with its defaults filled in, over one image.
typedef struct geometry {
    td_sliding sliding;
    td_shape image, windows; // the spatial sizes, and the count of windows along each
    int64_t taps, positions; // the elements of a window, and the count of all windows
} geometry;

// The stretch of an axis that one window covers, and that all of them do.
static inline int64_t window_span(const geometry *g, int axis) {
    return (g->sliding.size[axis] - 1) * g->sliding.dilation[axis] + 1;
}

static inline int64_t windows_span(const geometry *g, int axis) {
    return (g->windows.sizes[axis] - 1) * g->sliding.stride[axis] + window_span(g, axis);
}

// How far past the image's end the last window goes, which may be less than nothing.
static inline int64_t padding_reached(const geometry *g, int axis) {
    return windows_span(g, axis) - g->sliding.before[axis] - g->image.sizes[axis];
}

// Whether x is [batch, channels, sizes...], with one to three of those.
bool check_image(td_context *c, const char *name, const td_tensor *x);

td_shape spatial_sizes(const td_tensor *x);

// [first, sizes..., last]
td_shape shape_between(int64_t first, td_shape sizes, int64_t last);

// Checks g's sliding for so many axes, and fills in its defaults and the taps. Padding may be negative.
bool settle_sliding(td_context *c, const char *name, geometry *g, int axes);

// The same over g's image, whose windows it then counts. Padding may not be negative.
bool settle_geometry(td_context *c, const char *name, geometry *g, bool ceil_mode);

// Views with axis 1 moved to the end, and back.
td_tensor *channels_last(td_context *c, td_tensor *x);
td_tensor *channels_first(td_context *c, td_tensor *x);

// The windows of an image, padded with `fill`: [batch, windows..., size..., channels], where the channels
// are adjacent.
td_tensor *windows_of(td_context *c, td_tensor *x, const geometry *g, double fill);

// The same, but the channels stay where they are in memory.
td_tensor *planar_windows_of(td_context *c, td_tensor *x, const geometry *g, double fill);

// Whichever of the two is quicker for an op that takes each channel to one channel.
td_tensor *channel_windows_of(td_context *c, td_tensor *x, const geometry *g, double fill);

// Whether the device can multiply such windows where they lie.
static inline bool multiplies_in_place(const td_context *c, const td_tensor *x) {
    return c->device->has_image_kernels && td_dtype_of(x) == TD_F32 && td_count(x) > 0;
}

// That product, as model_kernels.h describes it, of windows with so many axes of positions. It is not
// tracked.
typedef struct window_product {
    td_tensor *windows, *filters;
    int axes;
    td_tensor *bias; // may be NULL
    bool takes_largest;
} window_product;

td_tensor *multiply_in_place(td_context *c, const char *name, window_product p);

// The reverse of windows_of: adds up parts [batch, positions * taps, channels], and returns g's image,
// channels first.
td_tensor *overlap_add(td_context *c, td_tensor *parts, const geometry *g);
