// Which instruction sets this processor can run.
#include "device/cpu/isa.h"

#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/system.h"

typedef struct isa {
    const char *name;
    bool (*present)(void); // NULL if always
    const cpu_kernel *const *kernels;
    const struct tiling *f32, *mixed, *bf16; // the last two where they are faster
} isa;

// The kernels and the f32 tiling of one build of them.
#define DECLARE(build)                                                                                       \
    extern const cpu_kernel *const kernels_##build[];                                                        \
    extern const struct tiling f32_tiling_##build
#define BUILD(build) kernels_##build, &f32_tiling_##build

DECLARE(generic);
DECLARE(wide);
DECLARE(neon);
DECLARE(avx2);
DECLARE(avx512);
extern const struct tiling int16_tiling_avx2, int16_tiling_avx2_vnni, int16_tiling_avx512_vnni,
    split_bf16_tiling, bf16_tiling;

#ifdef BUILT_AVX2
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

// This feature and AMX are newer than what some compilers' __builtin_cpu_supports knows.
static bool has_avx2_vnni(void) {
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}
#endif

#ifdef BUILT_AVX512
static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_amx(void) {
    unsigned a, b, c, d, tile_and_bf16 = 1u << 24 | 1u << 22;
    return has_avx512() && __builtin_cpu_supports("avx512bf16") && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (d & tile_and_bf16) == tile_and_bf16 && system_allow_amx();
}
#endif

// Best first. Without VNNI, AVX-512 multiplies 16-bit integers no faster than floats.
static const isa all[] = {
#ifdef BUILT_AVX512
    {"avx512-amx", has_amx, BUILD(avx512), &split_bf16_tiling, &bf16_tiling},
    {"avx512-vnni", has_avx512_vnni, BUILD(avx512), &int16_tiling_avx512_vnni},
    {"avx512", has_avx512, BUILD(avx512)},
#endif
#ifdef BUILT_AVX2
    {"avx2-vnni", has_avx2_vnni, BUILD(avx2), &int16_tiling_avx2_vnni},
    {"avx2", has_avx2, BUILD(avx2), &int16_tiling_avx2},
#endif
#ifdef BUILT_NEON
    {"neon", NULL, BUILD(neon)},
#endif
#ifdef BUILT_GENERIC
    {"generic", NULL, BUILD(generic)},
#endif
#ifdef BUILT_WIDE
    {"wide", NULL, BUILD(wide)},
#endif
};

static bool is_usable(const isa *i) {
    return !i->present || i->present();
}

bool isa_choose(failure *f, cpu *machine, const char *name) {
    for (const isa *i = all; i < all + LENGTH(all); i++) {
        if ((name && strcmp(name, i->name) != 0) || !is_usable(i)) continue;
        machine->device.isa = i->name;
        machine->kernels = i->kernels;
        machine->tilings[TD_PRECISION_F32] = i->f32;
        machine->tilings[TD_PRECISION_MIXED] = i->mixed ? i->mixed : i->f32;
        machine->tilings[TD_PRECISION_BF16] = i->bf16 ? i->bf16 : machine->tilings[TD_PRECISION_MIXED];
        machine->device.has_bf16 = i->bf16 != NULL;
        return true;
    }
    char usable[200] = "";
    for (const isa *i = all; i < all + LENGTH(all); i++) {
        size_t length = strlen(usable);
        if (is_usable(i))
            snprintf(usable + length, sizeof usable - length, "%s%s", length ? ", " : "", i->name);
    }
    if (!name) return fail(f, TD_ERROR_UNSUPPORTED, "this build has no kernels that this processor can run");
    return fail(f, TD_ERROR_UNSUPPORTED, "instruction set \"%s\" cannot be used here; choose from %s", name,
                usable);
}
