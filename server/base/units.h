/* Sizes and times. A moment is in nanoseconds, from uv_hrtime. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))

static inline size_t align_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}
