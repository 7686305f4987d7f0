// Which instruction sets this processor can run.
#include "device/cpu/isa.h"

#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/system.h"
#include "device/cpu/tilings/tiling.h"

typedef struct isa {
    const char *name;
    bool (*present)(void); // NULL if always
    const cpu_kernel *const *kernels;
    file_encoder *encode_for_file;
    const tiling *floats[3]; // by encoding, from ENCODING_F32
    const tiling *int8;      // by encoding
    const tiling *bytes;
    const tiling *mixed, *bf16; // where they are faster than f32
} isa;

// What is built again for VNNI.
#define DECLARE_INTEGERS(build) extern const tiling int8_tilings_##build[], byte_tiling_##build
#define INTEGERS(build) int8_tilings_##build, &byte_tiling_##build

// What every build of the kernels has.
#define DECLARE(build)                                                                                       \
    extern const cpu_kernel *const kernels_##build[];                                                        \
    extern const tiling f32_tiling_##build, f16_tiling_##build, bf16_tiling_##build;                         \
    file_encoder encode_for_file_##build;                                                                    \
    DECLARE_INTEGERS(build)
#define BUILD(build)                                                                                         \
    kernels_##build, encode_for_file_##build, {                                                              \
        &f32_tiling_##build, &f16_tiling_##build, &bf16_tiling_##build                                       \
    }

DECLARE(generic);
DECLARE(wide);
DECLARE(neon);
DECLARE(avx2);
DECLARE(avx512);
DECLARE_INTEGERS(avx2_vnni);
DECLARE_INTEGERS(avx512_vnni);
extern const tiling int16_tiling_avx2, int16_tiling_avx2_vnni, int16_tiling_avx512_vnni, amx_split_tiling,
    amx_tiling;

#if defined(BUILT_AVX2) || defined(BUILT_AVX512)
// Some compilers' __builtin_cpu_supports lacks F16C, AVX-VNNI and AMX.
static bool has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

#ifdef BUILT_AVX2
static bool has_avx2_vnni(void) {
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}
#endif

#ifdef BUILT_AVX512
static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_amx(void) {
    unsigned a, b, c, d, tile_and_bf16 = 1u << 24 | 1u << 22;
    return has_avx512_vnni() && __builtin_cpu_supports("avx512bf16") &&
           __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & tile_and_bf16) == tile_and_bf16 &&
           system_allow_amx();
}
#endif

// Best first. Without VNNI, AVX-512 multiplies 16-bit integers no faster than floats.
static const isa all[] = {
#ifdef BUILT_AVX512
    {"avx512-amx", has_amx, BUILD(avx512), INTEGERS(avx512_vnni), &amx_split_tiling, &amx_tiling},
    {"avx512-vnni", has_avx512_vnni, BUILD(avx512), INTEGERS(avx512_vnni), &int16_tiling_avx512_vnni},
    {"avx512", has_avx512, BUILD(avx512), INTEGERS(avx512)},
#endif
#ifdef BUILT_AVX2
    {"avx2-vnni", has_avx2_vnni, BUILD(avx2), INTEGERS(avx2_vnni), &int16_tiling_avx2_vnni},
    {"avx2", has_avx2, BUILD(avx2), INTEGERS(avx2), &int16_tiling_avx2},
#endif
#ifdef BUILT_NEON
    {"neon", NULL, BUILD(neon), INTEGERS(neon)},
#endif
#ifdef BUILT_GENERIC
    {"generic", NULL, BUILD(generic), INTEGERS(generic)},
#endif
#ifdef BUILT_WIDE
    {"wide", NULL, BUILD(wide), INTEGERS(wide)},
#endif
};

static bool is_usable(const isa *i) {
    return !i->present || i->present();
}

void cpu_list_isas(char *text, size_t size) {
    *text = '\0';
    for (const isa *i = all; i < all + LENGTH(all); i++) {
        size_t length = strlen(text);
        if (is_usable(i)) snprintf(text + length, size - length, "%s%s", length ? ", " : "", i->name);
    }
}

file_encoder *isa_file_encoder(const device *d) {
    for (const isa *i = all; i < all + LENGTH(all); i++)
        if (d->memory ? is_usable(i) : d->isa == i->name) return i->encode_for_file;
    return all[LENGTH(all) - 1].encode_for_file;
}

bool isa_choose(failure *f, cpu *machine, const char *name) {
    for (const isa *i = all; i < all + LENGTH(all); i++) {
        if ((name && strcmp(name, i->name) != 0) || !is_usable(i)) continue;
        machine->device.isa = i->name;
        machine->kernels = i->kernels;
        machine->tilings[TD_PRECISION_F32] = i->floats[0];
        machine->tilings[TD_PRECISION_MIXED] = i->mixed ? i->mixed : i->floats[0];
        machine->tilings[TD_PRECISION_BF16] = i->bf16 ? i->bf16 : machine->tilings[TD_PRECISION_MIXED];
        for (encoding e = ENCODING_F32; e < ENCODING_COUNT; e++)
            machine->encoded_tilings[e] =
                encoding_is_quantised(e) ? &i->int8[e] : i->floats[e - ENCODING_F32];
        machine->byte_tiling = i->bytes;
        machine->device.has_bf16 = i->bf16 != NULL;
        return true;
    }
    char usable[200];
    cpu_list_isas(usable, sizeof usable);
    if (!name) return fail(f, TD_ERROR_UNSUPPORTED, "this build has no kernels that this processor can run");
    return fail(f, TD_ERROR_UNSUPPORTED, "instruction set \"%s\" cannot be used here; choose from %s", name,
                usable);
}
