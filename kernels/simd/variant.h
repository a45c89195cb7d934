/* Which build of a kernel this is. A file in the operator table is compiled once for each of its
 * builds (kernels/builds.h), with VARIANT_SUFFIX, VECTOR_BYTES and one ELEMENT_IS_ name defined. */
#pragma once

#include "proto/types.h"

/* Elements are declared with an alignment of 1, so a tensor can be used where it lies in a request.
 * `lane_integer` is the signed integer of the same width. */
#if defined ELEMENT_IS_FLOAT32 || defined ELEMENT_IS_SIZE4
/* size4 and size8 move their bits as floats, which have the better shuffles and masked loads on
 * x86. No arithmetic touches them, so every bit pattern survives. */
typedef float element __attribute__((aligned(1)));
typedef int32_t lane_integer;
#define ELEMENT_BYTES 4
#define ELEMENT_IS_FLOAT 1
#elif defined ELEMENT_IS_FLOAT64 || defined ELEMENT_IS_SIZE8
typedef double element __attribute__((aligned(1)));
typedef int64_t lane_integer;
#define ELEMENT_BYTES 8
#define ELEMENT_IS_FLOAT 1
#elif defined ELEMENT_IS_UINT8 || defined ELEMENT_IS_BOOL8 || defined ELEMENT_IS_SIZE1
typedef uint8_t element;
typedef int8_t lane_integer;
#define ELEMENT_BYTES 1
#elif defined ELEMENT_IS_SIZE2
typedef uint16_t element __attribute__((aligned(1)));
typedef int16_t lane_integer;
#define ELEMENT_BYTES 2
#elif defined ELEMENT_IS_INT32
typedef int32_t element __attribute__((aligned(1)));
typedef int32_t lane_integer;
#define ELEMENT_BYTES 4
#elif defined ELEMENT_IS_INT64
typedef int64_t element __attribute__((aligned(1)));
typedef int64_t lane_integer;
#define ELEMENT_BYTES 8
#endif

#ifdef ELEMENT_IS_FLOAT
#define IS_FLOAT true
#else
#define IS_FLOAT false
#endif

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)
#define QUOTE_TOKEN(token) #token
#define QUOTE(token) QUOTE_TOKEN(token)

/* Follows the declaration of a shared function, to keep its builds apart for the linker. */
#define PER_VARIANT(name) __asm__(#name QUOTE(VARIANT_SUFFIX))

/* Built once for each element size, and called by every variant of that size. */
#define PER_SIZE(name) __asm__(#name "_" QUOTE(VECTOR_BYTES) "_" QUOTE(ELEMENT_BYTES))

/* Built in a single variant, and called by any. It takes and returns no `element`. */
#define PER_ISA(name) __asm__(#name "_" QUOTE(VECTOR_BYTES))
