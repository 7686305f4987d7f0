// One instruction set's kernels, by id.
#include "device/cpu/cpu.h"

#define DECLARE(id, name) extern const cpu_kernel ISA(name##_kernel);
KERNELS(DECLARE)

#define ENTRY(id, name) [KERNEL_##id] = &ISA(name##_kernel),
const cpu_kernel *const ISA(kernels)[KERNEL_COUNT] = {KERNELS(ENTRY)};
