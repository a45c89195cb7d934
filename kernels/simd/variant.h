/* Which build of a kernel this is. Every file in the operator table is compiled once for each
 * instruction set and variant, with VARIANT_SUFFIX, VECTOR_BYTES and one ELEMENT_IS_ name defined.
 */
#pragma once

#include "proto/types.h"

/* Elements are declared with an alignment of 1, so a tensor can be used where it lies in a request.
 * `lane_integer` is the signed integer of the same width. */
#if defined ELEMENT_IS_FLOAT32
typedef float element __attribute__((aligned(1)));
typedef int32_t lane_integer;
#define ELEMENT_DTYPE TD_FLOAT32
#define ELEMENT_BYTES 4
#define ELEMENT_IS_FLOAT 1
#elif defined ELEMENT_IS_FLOAT64
typedef double element __attribute__((aligned(1)));
typedef int64_t lane_integer;
#define ELEMENT_DTYPE TD_FLOAT64
#define ELEMENT_BYTES 8
#define ELEMENT_IS_FLOAT 1
#elif defined ELEMENT_IS_UINT8
typedef uint8_t element;
typedef int8_t lane_integer;
#define ELEMENT_DTYPE TD_UINT8
#define ELEMENT_BYTES 1
#elif defined ELEMENT_IS_INT32
typedef int32_t element __attribute__((aligned(1)));
typedef int32_t lane_integer;
#define ELEMENT_DTYPE TD_INT32
#define ELEMENT_BYTES 4
#elif defined ELEMENT_IS_INT64
typedef int64_t element __attribute__((aligned(1)));
typedef int64_t lane_integer;
#define ELEMENT_DTYPE TD_INT64
#define ELEMENT_BYTES 8
#elif defined ELEMENT_IS_SIZE1
typedef uint8_t element;
typedef int8_t lane_integer;
#define ELEMENT_BYTES 1
#elif defined ELEMENT_IS_SIZE2
typedef uint16_t element __attribute__((aligned(1)));
typedef int16_t lane_integer;
#define ELEMENT_BYTES 2
#elif defined ELEMENT_IS_SIZE4
/* These two move their bits as floats, which have the better shuffles and masked loads on x86. No
 * arithmetic touches them, so every bit pattern survives. */
typedef float element __attribute__((aligned(1)));
typedef int32_t lane_integer;
#define ELEMENT_BYTES 4
#define ELEMENT_IS_FLOAT 1
#elif defined ELEMENT_IS_SIZE8
typedef double element __attribute__((aligned(1)));
typedef int64_t lane_integer;
#define ELEMENT_BYTES 8
#define ELEMENT_IS_FLOAT 1
#endif

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)
#define QUOTE_TOKEN(token) #token
#define QUOTE(token) QUOTE_TOKEN(token)

/* Follows the declaration of a shared function, to keep its builds apart for the linker. */
#define PER_VARIANT(name) __asm__(#name QUOTE(VARIANT_SUFFIX))
