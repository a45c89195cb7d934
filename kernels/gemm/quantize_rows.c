#include "kernels/gemm/quantize_rows.h"

#include "kernels/gemm/formats.h"
#include "kernels/simd/arithmetic.h"
#include "kernels/simd/shuffle.h"

#include <math.h>

/* Arm's dot product takes signed bytes, and x86's unsigned ones. */
#ifdef __aarch64__
enum { LEAST_BYTE = INT8_MIN };
#else
enum { LEAST_BYTE = 0 };
#endif

/* One less than a byte has, as both ends of a row's range may be rounded outwards. */
enum { BYTE_STEPS = 254 };

typedef int16_t shorts __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
typedef uint8_t bytes __attribute__((vector_size(LANES), aligned(1), may_alias));

/* Runs the statement that follows for each vector `x` of a row, with zeros past the end of a tap.
 * `done` counts the steps of K before it. */
#define FOR_EACH_OF_ROW(block, row, ...)                                 \
    for (int64_t tap = 0, k = (block)->k; tap < taps_of(block); tap++) { \
        const element *from = run_of(block, row, tap);                   \
        int64_t done = tap * k, end = done + k;                          \
        for (; done + LANES <= end; done += LANES, from += LANES) {      \
            vec x = vec_load(from);                                      \
            __VA_ARGS__;                                                 \
        }                                                                \
        if (done < end) {                                                \
            vec x = vec_load_first(from, end - done);                    \
            __VA_ARGS__;                                                 \
        }                                                                \
    }

static int64_t taps_of(const struct gemm *block) {
    return block->a_rows ? block->taps : 1;
}

static const element *run_of(const struct gemm *block, int64_t row, int64_t tap) {
    return block->a_rows ? block->a_rows[tap * block->m + row]
                         : block->a.data + row * block->a.row_stride;
}

/* The integers of up to LANES rows are x * factor + zero_point. A factor is NaN where its row is
 * not finite. */
typedef struct {
    vec factor, zero_point;
} row_mappings;

/* Merges each row's vector into one lane of the result. */
ALWAYS_INLINE vec merge_each(vec rows[LANES], vec (*merge)(vec, vec)) {
    UNROLL
    for (int count = LANES / 2; count > 0; count /= 2) {
        UNROLL
        for (int64_t i = 0; i < count; i++)
            rows[i] = merge(vec_evens(rows[2 * i], rows[2 * i + 1]),
                            vec_odds(rows[2 * i], rows[2 * i + 1]));
    }
    return rows[0];
}

/* For a row whose squares overflow or underflow. */
static float careful_norm(const struct gemm *block, int64_t row) {
    vec most = {0}, squares = {0};
    FOR_EACH_OF_ROW(block, row, most = vec_max(vec_abs(x), most))
    float size = fmaxf(vec_reduce(most, vec_max), 1e-33F);
    FOR_EACH_OF_ROW(block, row, squares += (x / size) * (x / size))
    return size / ROW_NORM * sqrtf(vec_sum(squares) + 1e-6F);
}

static row_mappings map_to_int16(const struct gemm *block, range rows) {
    vec squares[LANES];
    for (int64_t i = 0; i < LANES; i++) {
        vec sum = vec_splat(1e-36F); /* so that it is never denormal */
        if (i < length_of(rows))
            FOR_EACH_OF_ROW(block, rows.first + i, sum = vec_fma(x, x, sum))
        squares[i] = sum;
    }
    vec sums = merge_each(squares, vec_add);
    row_mappings found = {ROW_NORM / vec_sqrt(sums)};
    mask is_ordinary = (mask)((sums > 1e-30F) & (sums < 1e36F)) | ~mask_first(length_of(rows));
    for (int64_t i = 0; !mask_all(is_ordinary) && i < length_of(rows); i++) {
        if (!is_ordinary[i])
            found.factor[i] = 1 / careful_norm(block, rows.first + i);
    }
    return found;
}

static row_mappings map_to_bytes(const struct gemm *block, range rows) {
    vec least[LANES], most[LANES], nans[LANES];
    for (int64_t i = 0; i < LANES; i++) {
        vec low = {0}, high = {0}, nan = {0};
        if (i < length_of(rows))
            FOR_EACH_OF_ROW(block, rows.first + i, low = vec_min(x, low), high = vec_max(x, high),
                            nan = (vec)((mask)nan | (mask)(x * 0)))
        least[i] = low, most[i] = high, nans[i] = nan;
    }
    vec low = merge_each(least, vec_min), high = merge_each(most, vec_max);
    vec step = vec_max(high / BYTE_STEPS - low / BYTE_STEPS, vec_splat(1e-37F));
    vec factor = 1 / (step + merge_each(nans, vec_add));
    return (row_mappings){factor, vec_ceil(-low * factor) + LEAST_BYTE};
}

/* x / scale, correctly rounded, for an x that cannot overflow it. One step of Newton's method
 * corrects the product with the reciprocal, and takes a fraction of a division's time. */
ALWAYS_INLINE vec divided(vec x, vec scale, vec reciprocal) {
#if defined __FMA__ || defined __aarch64__
    vec estimate = x * reciprocal;
    return vec_fma(vec_fma(-estimate, scale, x), reciprocal, estimate);
#else
    (void)reciprocal;
    return x / scale;
#endif
}

ALWAYS_INLINE void store_integers(element *row, int64_t step, vec rounded, int bits) {
    if (bits == 16)
        *(shorts *)((char *)row + 2 * step) = __builtin_convertvector((mask)rounded, shorts);
    else
        *(bytes *)((char *)row + step) = __builtin_convertvector((mask)rounded, bytes);
}

/* Writes one row, and up to a vector past its end. Returns its sum, less the zero points. */
ALWAYS_INLINE float write_row(element *to, const struct gemm *block, int64_t row,
                              const quantization *given, row_scale mapping, int bits, bool sums) {
    vec factor = vec_splat(mapping.scale), sum = {0};
    vec rounder = vec_splat(INTEGER_ROUNDER + mapping.zero_point);
    if (given) {
        vec scale = vec_splat(given->scale), low = -given->zero_point * scale;
        vec high = (UINT8_MAX - given->zero_point) * scale,
            zero_point = vec_splat(mapping.zero_point);
        FOR_EACH_OF_ROW(block, row,
                        x = divided(vec_min(vec_max(x, low), high), scale, factor) +
                            INTEGER_ROUNDER,
                        store_integers(to, done, x + zero_point, bits), sum += x - INTEGER_ROUNDER)
    } else {
        FOR_EACH_OF_ROW(block, row, x = vec_fma(x, factor, rounder),
                        store_integers(to, done, x, bits), sum += x - rounder)
    }
    return sums ? vec_sum(sum) : 0;
}

ALWAYS_INLINE int64_t quantize(struct gemm *block, const quantization *given, struct packed_a *to,
                               int bits, bool sums) {
    int64_t k = taps_of(block) * block->k, words = divide_up(k * bits, 32);
    int64_t stride = packed_row_stride(words), row = 0;
    for (bool is_finite = true; is_finite && row < block->m;) {
        range rows = next_block((range){0, row}, LANES, (range){0, block->m});
        row_mappings all =
            given       ? (row_mappings){vec_splat(1 / given->scale),
                                         vec_splat(bits == 8 ? given->zero_point + LEAST_BYTE : 0)}
            : bits == 8 ? map_to_bytes(block, rows)
                        : map_to_int16(block, rows);
        vec scales = given ? vec_splat(given->scale) : 1 / all.factor;
        for (int64_t i = 0; row < rows.last && (is_finite = !isnan(all.factor[i])); i++, row++) {
            element *words_of_row = to->words + row * stride;
            float sum = write_row(words_of_row, block, row, given,
                                  (row_scale){all.factor[i], all.zero_point[i]}, bits, sums);
            to->scales[row] = (row_scale){scales[i], all.zero_point[i], sum};
        }
    }
    if (row > 0) {
        block->a = (gemm_a){to->words, stride, 1};
        block->row_scales = to->scales;
        block->a_rows = NULL;
        block->cold_a = false;
        block->k = words;
    }
    return row;
}

int64_t quantize_to_int16(struct gemm *block, const quantization *given, struct packed_a *to) {
    return quantize(block, given, to, 16, false);
}

int64_t quantize_to_bytes(struct gemm *block, const quantization *given, struct packed_a *to) {
    return quantize(block, given, to, 8, false);
}

int64_t quantize_and_sum(struct gemm *block, const quantization *given, struct packed_a *to) {
    return quantize(block, given, to, 8, true);
}
