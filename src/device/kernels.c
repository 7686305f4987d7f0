// The kernels' names, and what the devices must agree on in reading their options.
#include <math.h>

#include "device/device.h"

#define KERNEL_NAME(id, name) #name,
const char *const kernel_names[KERNEL_COUNT] = {KERNELS(KERNEL_NAME)};

static bool is_whole(double x) {
    return x == floor(x) && fabs(x) < 0x1p63;
}

bool ramp_is_exact(const ramp_options *o, td_dtype dtype) {
    return dtype_is_integer(dtype) && is_whole(o->start) && is_whole(o->step) && is_whole(o->last);
}
