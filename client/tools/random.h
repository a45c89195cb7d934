/* Cheap random numbers (SplitMix64), the same on every run. Any state is a good seed. */
#pragma once

#include <stdint.h>

static inline uint64_t next_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* From 0 up to, but never, 1. */
static inline double next_fraction(uint64_t *state) {
    return (double)(next_bits(state) >> 11) * 0x1p-53;
}
