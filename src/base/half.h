// One f16 or bf16 at a time, for code outside the kernels. Narrowing rounds to nearest, ties to even.
#pragma once

#include <math.h>
#include <stdint.h>

#define F16_LARGEST 65504.0F

typedef union float_bits {
    float value;
    uint32_t bits;
} float_bits;

static inline float f16_widen(uint16_t h) {
    float_bits x = {.bits = (uint32_t)(h & 0x7fff) << 13};
    if ((h & 0x7c00) == 0x7c00)
        x.bits |= 0x7f800000;
    else
        x.value *= 0x1p112F;
    x.bits |= (uint32_t)(h & 0x8000) << 16;
    return x.value;
}

// Adding 2^13 times a number's own power of two rounds it to an f16's 11 bits, and leaves them lowest.
static inline uint16_t f16_narrow(float x) {
    float magnitude = fabsf(x) < 0x1p16F ? fabsf(x) : 0x1p16F;
    float_bits power = {magnitude > 0x1p-14F ? magnitude : 0x1p-14F};
    power.bits &= 0x7f800000;
    float_bits shifter = {power.value * 0x1p13F}, sum = {magnitude + shifter.value};
    uint32_t bits = isnan(x) ? 0x7e00 : sum.bits - shifter.bits + (power.bits >> 13) - (113 << 10);
    return (uint16_t)(bits | ((float_bits){x}.bits >> 16 & 0x8000));
}

static inline float bf16_widen(uint16_t h) {
    return (float_bits){.bits = (uint32_t)h << 16}.value;
}

static inline uint16_t bf16_narrow(float x) {
    uint32_t bits = (float_bits){x}.bits;
    return (uint16_t)(isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
