/* Vectors of `element`, as wide as this build's instruction set. +, -, *, / and comparisons work on
 * them as they are; this is the rest, and the only place for intrinsics. Those are called as the
 * compilers' builtins, since <immintrin.h> would double the time of each of the many builds. */
#pragma once

#include "kernels/simd/variant.h"

#include <string.h>

#define LANES (VECTOR_BYTES / ELEMENT_BYTES)

/* For a body that is specialised by calling it with constants. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

typedef element vec __attribute__((vector_size(VECTOR_BYTES), aligned(VECTOR_BYTES)));
typedef element vec_in_memory __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

/* An integer for each lane. A comparison gives -1 where it holds, and 0 elsewhere. */
typedef lane_integer mask __attribute__((vector_size(VECTOR_BYTES)));

#if defined ELEMENT_IS_FLOAT && defined __x86_64__
#if VECTOR_BYTES == 16
#define X86_WIDTH
#elif VECTOR_BYTES == 32
#define X86_WIDTH 256
#endif
#if ELEMENT_BYTES == 4
#define X86(name, width) JOIN(__builtin_ia32_##name##ps, width)
#else
#define X86(name, width) JOIN(__builtin_ia32_##name##pd, width)
#endif
#endif

#if defined __AVX512F__ && VECTOR_BYTES == 64
#define HAS_MASK_REGISTERS 1
enum { CURRENT_ROUNDING = 4 };

/* The contents of a mask register, and the types that the builtins want for a vector's bits. */
#if ELEMENT_BYTES == 1
typedef unsigned long long lane_bits;
typedef char builtin_integer;
#define AVX512_MOVE(name) __builtin_ia32_##name##dquqi512_mask
#elif ELEMENT_BYTES == 2
typedef uint32_t lane_bits;
typedef short builtin_integer;
#define AVX512_MOVE(name) __builtin_ia32_##name##dquhi512_mask
#elif ELEMENT_BYTES == 4
typedef uint16_t lane_bits;
typedef int builtin_integer;
#define AVX512_MOVE(name) __builtin_ia32_##name##dqusi512_mask
#else
typedef uint8_t lane_bits;
typedef long long builtin_integer;
#define AVX512_MOVE(name) __builtin_ia32_##name##dqudi512_mask
#endif
typedef builtin_integer builtin_vector __attribute__((vector_size(VECTOR_BYTES)));

/* gcc declares the mask of some 16-lane builtins as signed. */
#if ELEMENT_BYTES == 4 && !defined __clang__
#define ALL_LANES (-1)
#else
#define ALL_LANES ((lane_bits)-1)
#endif

ALWAYS_INLINE lane_bits first_lane_bits(int64_t count) {
    return (lane_bits)(LANES == 64 && count == 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1);
}
#elif defined __AVX2__ && VECTOR_BYTES == 32 && ELEMENT_BYTES == 4
typedef int builtin_vector __attribute__((vector_size(VECTOR_BYTES)));
#define AVX2_MASKED_LOAD __builtin_ia32_maskloadd256
#elif defined __AVX2__ && VECTOR_BYTES == 32 && ELEMENT_BYTES == 8
typedef long long builtin_vector __attribute__((vector_size(VECTOR_BYTES)));
#define AVX2_MASKED_LOAD __builtin_ia32_maskloadq256
#endif

/* EACH_LANE(f, x) is f(0, x), f(1, x), and so on. */
#define LANES_2(f, x, i) f((i), x), f((i) + 1, x)
#define LANES_4(f, x, i) LANES_2(f, x, i), LANES_2(f, x, (i) + 2)
#define LANES_8(f, x, i) LANES_4(f, x, i), LANES_4(f, x, (i) + 4)
#define LANES_16(f, x, i) LANES_8(f, x, i), LANES_8(f, x, (i) + 8)
#define LANES_32(f, x, i) LANES_16(f, x, i), LANES_16(f, x, (i) + 16)
#define LANES_64(f, x, i) LANES_32(f, x, i), LANES_32(f, x, (i) + 32)
#if LANES == 2
#define EACH_LANE(f, x) LANES_2(f, x, 0)
#elif LANES == 4
#define EACH_LANE(f, x) LANES_4(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) LANES_8(f, x, 0)
#elif LANES == 16
#define EACH_LANE(f, x) LANES_16(f, x, 0)
#elif LANES == 32
#define EACH_LANE(f, x) LANES_32(f, x, 0)
#else
#define EACH_LANE(f, x) LANES_64(f, x, 0)
#endif

/* Making, loading and storing. */

#define SAME_IN_EACH(lane, x) (x)
#define LANE_PLUS(lane, x) ((lane) + (x))

ALWAYS_INLINE vec vec_splat(element x) {
    return (vec){EACH_LANE(SAME_IN_EACH, x)};
}

ALWAYS_INLINE mask mask_splat(lane_integer x) {
    return (mask){EACH_LANE(SAME_IN_EACH, x)};
}

ALWAYS_INLINE mask lane_numbers(void) {
    return (mask){EACH_LANE(LANE_PLUS, 0)};
}

/* Holds in the first `count` lanes, from 0 to LANES. */
ALWAYS_INLINE mask mask_first(int64_t count) {
    return (mask)(lane_numbers() < mask_splat((lane_integer)count));
}

ALWAYS_INLINE vec vec_select(mask where, vec yes, vec no) {
#if defined X86 && VECTOR_BYTES == 32
    return X86(blendv, 256)(no, yes, (vec)where);
#else
    return (vec)((where & (mask)yes) | (~where & (mask)no));
#endif
}

ALWAYS_INLINE vec vec_load(const element *from) {
    return *(const vec_in_memory *)from;
}

#define STRIDES_FROM(lane, from) (from)[(lane)*stride]

ALWAYS_INLINE vec vec_load_strided(const element *from, int64_t stride) {
    return (vec){EACH_LANE(STRIDES_FROM, from)};
}

ALWAYS_INLINE void vec_store(element *to, vec v) {
    *(vec_in_memory *)to = v;
}

/* A fortified memcpy would warn of the widths that copy_few rules out only at run time. */
ALWAYS_INLINE void copy_both_ends(void *to, const void *from, size_t bytes, size_t width) {
    __builtin_memcpy(to, from, width);
    __builtin_memcpy((char *)to + bytes - width, (const char *)from + bytes - width, width);
}

/* Copies up to a vector's worth, where memcpy would be a call. Without masks it takes two
 * overlapping moves. Their widths are spelled out, as gcc would make a loop into a call again. */
ALWAYS_INLINE void copy_few(void *to, const void *from, int64_t count) {
#ifdef HAS_MASK_REGISTERS
    lane_bits lanes = first_lane_bits(count);
    AVX512_MOVE(store)(to, AVX512_MOVE(load)(from, (builtin_vector){0}, lanes), lanes);
#else
    size_t bytes = (size_t)count * ELEMENT_BYTES;
    if (bytes > VECTOR_BYTES) /* gcc would warn of a negative count */
        __builtin_unreachable();
    if (VECTOR_BYTES > 32 && bytes >= 32)
        copy_both_ends(to, from, bytes, 32);
    else if (VECTOR_BYTES > 16 && bytes >= 16)
        copy_both_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        copy_both_ends(to, from, bytes, 8);
    else if (ELEMENT_BYTES <= 4 && bytes >= 4)
        copy_both_ends(to, from, bytes, 4);
    else if (ELEMENT_BYTES <= 2 && bytes >= 2)
        copy_both_ends(to, from, bytes, 2);
    else if (ELEMENT_BYTES == 1 && bytes == 1)
        copy_both_ends(to, from, bytes, 1);
#endif
}

#ifdef HAS_MASK_REGISTERS
/* Those lanes, and zeros. No other memory is touched. */
ALWAYS_INLINE vec vec_load_lanes(const element *from, lane_bits lanes) {
    return (vec)AVX512_MOVE(load)((const void *)from, (builtin_vector){0}, lanes);
}
#endif

/* The first `count` lanes, from 0 to LANES, and zeros. No other memory is touched. */
ALWAYS_INLINE vec vec_load_first(const element *from, int64_t count) {
#if defined HAS_MASK_REGISTERS
    return vec_load_lanes(from, first_lane_bits(count));
#elif defined AVX2_MASKED_LOAD
    return (vec)AVX2_MASKED_LOAD((const void *)from, (builtin_vector)mask_first(count));
#else
    vec v = {0};
    copy_few(&v, from, count);
    return v;
#endif
}

/* The same for any `count`. */
ALWAYS_INLINE vec vec_load_up_to(const element *from, int64_t count) {
    return count >= LANES ? vec_load(from) : vec_load_first(from, count > 0 ? count : 0);
}

/* AVX2 has a masked store too, but on AMD processors it is slower than two plain ones. */
ALWAYS_INLINE void vec_store_first(element *to, vec v, int64_t count) {
#ifdef HAS_MASK_REGISTERS
    AVX512_MOVE(store)((void *)to, (builtin_vector)v, first_lane_bits(count));
#else
    copy_few(to, &v, count);
#endif
}

/* The same for any `count`. */
ALWAYS_INLINE void vec_store_up_to(element *to, vec v, int64_t count) {
    if (count >= LANES)
        vec_store(to, v);
    else
        vec_store_first(to, v, count > 0 ? count : 0);
}

/* Arithmetic. */

#if defined X86_WIDTH
#define X86_EXTREME(name, a, b) X86(name, X86_WIDTH)(a, b)
#elif defined X86 && defined HAS_MASK_REGISTERS && defined __clang__
#define X86_EXTREME(name, a, b) X86(name, 512)(a, b, CURRENT_ROUNDING)
#elif defined X86 && defined HAS_MASK_REGISTERS
#define X86_EXTREME(name, a, b) X86(name, 512_mask)(a, b, a, ALL_LANES, CURRENT_ROUNDING)
#endif

/* Gives b where either is NaN. */
ALWAYS_INLINE vec vec_max(vec a, vec b) {
#ifdef X86_EXTREME
    return X86_EXTREME(max, a, b);
#elif ELEMENT_BYTES == 1
    /* Compilers know this loop for the one instruction that it is. */
    vec larger;
    for (int lane = 0; lane < LANES; lane++)
        larger[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return larger;
#else
    return vec_select((mask)(a > b), a, b);
#endif
}

ALWAYS_INLINE vec vec_min(vec a, vec b) {
#ifdef X86_EXTREME
    return X86_EXTREME(min, a, b);
#else
    return vec_select((mask)(a < b), a, b);
#endif
}

/* Holds where either is NaN. */
ALWAYS_INLINE mask mask_unordered(vec a, vec b) {
#if defined X86 && VECTOR_BYTES == 32
    enum { UNORDERED = 3 };
    return (mask)X86(cmp, 256)(a, b, UNORDERED);
#elif defined X86_WIDTH
    return (mask)X86(cmpunord, )(a, b);
#elif defined ELEMENT_IS_FLOAT
    return (mask) ~((a <= b) | (a > b));
#else
    (void)a, (void)b;
    return (mask){0};
#endif
}

ALWAYS_INLINE bool mask_any(mask where) {
#ifdef X86_WIDTH
    return X86(movmsk, X86_WIDTH)((vec)where) != 0;
#elif defined HAS_MASK_REGISTERS
    enum { NOT_EQUAL = 4 };
    typedef long long words __attribute__((vector_size(VECTOR_BYTES)));
    return __builtin_ia32_cmpq512_mask((words)where, (words){0}, NOT_EQUAL, UINT8_MAX) != 0;
#else
    uint64_t words[VECTOR_BYTES / 8], any = 0;
    memcpy(words, &where, sizeof words);
    UNROLL
    for (int i = 0; i < VECTOR_BYTES / 8; i++)
        any |= words[i];
    return any != 0;
#endif
}

#ifdef ELEMENT_IS_FLOAT

/* A bit for each lane in which it holds. */
ALWAYS_INLINE unsigned mask_bits(mask where) {
#ifdef X86_WIDTH
    return (unsigned)X86(movmsk, X86_WIDTH)((vec)where);
#elif defined HAS_MASK_REGISTERS && ELEMENT_BYTES == 4
    return __builtin_ia32_cvtd2mask512((builtin_vector)where);
#else
    unsigned bits = 0;
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        bits |= (unsigned)(where[lane] & 1) << lane;
    return bits;
#endif
}

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#if defined HAS_MASK_REGISTERS || (defined __FMA__ && VECTOR_BYTES == 32) || defined __aarch64__
#define HAS_FMA 1
#endif

/* a * b + c, which is rounded once where there is HAS_FMA. */
ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) {
#ifndef HAS_FMA
    return a * b + c;
#elif defined __FMA__ && __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#elif defined HAS_MASK_REGISTERS
    return X86(vfmadd, 512_mask)(a, b, c, ALL_LANES, CURRENT_ROUNDING);
#elif defined __x86_64__
    return X86(vfmadd, 256)(a, b, c);
#elif ELEMENT_BYTES == 4
    return vfmaq_f32(c, a, b);
#else
    return vfmaq_f64(c, a, b);
#endif
}

/* Holds where x is not NaN. */
ALWAYS_INLINE mask mask_numbers(vec x) {
    return (mask)(x <= (element)__builtin_inf());
}

/* Gives every NaN the same bits. Which of two a sum keeps is up to the compiler, loop by loop. */
ALWAYS_INLINE vec vec_plain_nan(vec x) {
#ifdef HAS_MASK_REGISTERS
    /* The table's two lowest digits replace a quiet and a signalling NaN by the default one. */
    builtin_vector table = (builtin_vector)mask_splat(0x33);
#ifdef __clang__
    return X86(fixupimm, 512_mask)(x, x, table, 0, ALL_LANES, CURRENT_ROUNDING);
#else
    return X86(fixupimm, 512_mask)(x, x, table, 0, -1, CURRENT_ROUNDING);
#endif
#else
    return (vec)((mask)x | ~mask_numbers(x));
#endif
}

/* max(x, 0), where NaN stays NaN. */
ALWAYS_INLINE vec vec_relu(vec x) {
    return (vec)((mask)x & ~(mask)(x <= 0));
}

#endif
