// Which instruction sets this processor can run.
#include "device/cpu/isa.h"

#include <stdio.h>
#include <string.h>

#include "base/system.h"

typedef struct isa {
    const char *name;
    bool (*present)(void);
    const cpu_kernel *const *kernels;
} isa;

extern const cpu_kernel *const kernels_generic[],
    *const kernels_wide[], *const kernels_neon[], *const kernels_avx2[], *const kernels_avx512[];

static bool always(void) {
    return true;
}

#ifdef __x86_64__
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

// Best first.
static const isa all[] = {
#if defined(__x86_64__)
    {"avx512", has_avx512, kernels_avx512},
    {"avx2", has_avx2, kernels_avx2},
#elif defined(__aarch64__)
    {"neon", always, kernels_neon},
#endif
    {"generic", always, kernels_generic},
#ifdef TREADLE_WIDE_ISA
    {"wide", always, kernels_wide},
#endif
};

bool isa_choose(failure *f, cpu *machine, const char *name) {
    for (const isa *i = all; i < all + LENGTH(all); i++) {
        if ((name && strcmp(name, i->name) != 0) || !i->present()) continue;
        machine->device.isa = i->name;
        machine->kernels = i->kernels;
        return true;
    }
    char usable[200] = "";
    for (const isa *i = all; i < all + LENGTH(all); i++) {
        size_t length = strlen(usable);
        if (i->present())
            snprintf(usable + length, sizeof usable - length, "%s%s", length ? ", " : "", i->name);
    }
    return fail(f, TD_ERROR_UNSUPPORTED, "instruction set \"%s\" cannot be used here; choose from %s", name,
                usable);
}
