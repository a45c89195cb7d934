/* Arithmetic on counts of elements. They are signed, as a padded position may be negative. */
#pragma once

#include <stdint.h>

/* From `first` up to, but without, `last`. */
typedef struct {
    int64_t first, last;
} range;

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp(int64_t x, int64_t low, int64_t high) {
    return smaller(larger(x, low), high);
}

static inline int64_t length_of(range span) {
    return span.last - span.first;
}

/* What two ranges share. Its length is never negative. */
static inline range overlap_of(range a, range b) {
    int64_t first = larger(a.first, b.first);
    return (range){first, larger(first, smaller(a.last, b.last))};
}

/* Block number `number`, where `count` things are cut into blocks of `size`. It may be empty. */
static inline range block_of(int64_t number, int64_t size, int64_t count) {
    return (range){smaller(number * size, count), smaller((number + 1) * size, count)};
}

/* These three take an `a` of either sign, and a positive `b`. */
static inline int64_t divide_down(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return divide_up(a, b) * b;
}

/* The product of two counts, or 2^50 if it is more: over every limit, yet safe to add up. */
static inline int64_t capped_product(int64_t a, int64_t b) {
    const int64_t cap = INT64_C(1) << 50;
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? cap : smaller(product, cap);
}
