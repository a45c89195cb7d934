#include "kernels/gemm/quantize_rows.h"

#include "kernels/gemm/formats.h"
#include "kernels/reduce/vectors.h"
#include "kernels/simd/arithmetic.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/shuffle.h"

#include <math.h>

/* One less than a byte has, as both ends of a row's range may be rounded outwards. */
enum { BYTE_STEPS = 254 };

/* Runs the expressions for each vector `x` of a row, with zeros past its end. */
#define FOR_EACH_OF_ROW(rows, row, ...)                                 \
    do {                                                                \
        const element *at = (rows)->from + (row) * (rows)->from_stride; \
        int64_t rest = (rows)->k;                                       \
        for (; rest >= LANES; rest -= LANES, at += LANES) {             \
            vec x = vec_load(at);                                       \
            __VA_ARGS__;                                                \
        }                                                               \
        if (rest > 0) {                                                 \
            vec x = vec_load_first(at, rest);                           \
            __VA_ARGS__;                                                \
        }                                                               \
    } while (0)

/* The integers of each row are x * factor + zero_point. A factor is NaN where its row is not
 * finite.
 */
typedef struct {
    vec factor, zero_point;
} row_mappings;

/* For a row whose squares overflow or underflow. */
static float careful_scale(const struct float_rows *rows, int64_t row) {
    vec most = {0}, squares = {0};
    FOR_EACH_OF_ROW(rows, row, most = vec_max(vec_abs(x), most));
    float size = fmaxf(vec_reduce(most, vec_max), 1e-33F);
    vec inverse = vec_splat(1 / size);
    FOR_EACH_OF_ROW(rows, row, squares += (x * inverse) * (x * inverse));
    return size / ROW_NORM * sqrtf(vec_sum(squares) + 3);
}

/* The rows are read side by side, so that no sum waits for its last term. Lanes past the last row
 * repeat it. */
ALWAYS_INLINE void load_across(vec to[LANES / 2], const struct float_rows *rows, int64_t first,
                               int64_t step, int64_t lanes) {
    UNROLL
    for (int i = 0; i < LANES / 2; i++)
        to[i] = vec_load_up_to(
            rows->from + smaller(first + i, rows->count - 1) * rows->from_stride + step, lanes);
}

ALWAYS_INLINE void add_squares(vec sums[LANES / 2], const struct float_rows *rows, int64_t first,
                               int64_t step, int64_t lanes) {
    vec x[LANES / 2];
    load_across(x, rows, first, step, lanes);
    UNROLL
    for (int i = 0; i < LANES / 2; i++)
        sums[i] = vec_fma(x[i], x[i], sums[i]);
}

static row_mappings map_to_int16(const struct float_rows *rows) {
    vec squares[LANES], copies[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        squares[i] = vec_splat(1e-36F); /* so that it is never denormal */
    UNROLL
    for (int first = 0; first < LANES; first += LANES / 2) {
        if (first >= rows->count)
            break;
        int64_t step = 0;
        for (; step + LANES <= rows->k; step += LANES)
            add_squares(squares + first, rows, first, step, LANES);
        if (step < rows->k)
            add_squares(squares + first, rows, first, step, rows->k % LANES);
    }
    UNROLL
    for (int i = 0; i < LANES; i++)
        copies[i] = squares[i];
    /* No element's square exceeds the sum in its lane, and none may take over half of the norm. */
    vec sums = vec_reduce_each(squares, LANES, vec_add);
    vec largest = vec_reduce_each(copies, LANES, vec_max);
    row_mappings found = {ROW_NORM / vec_sqrt(vec_max(4 * largest, sums))};
    mask is_ordinary = (mask)((sums > 1e-30F) & (sums < 1e36F)) | ~mask_first(rows->count);
    if (mask_all(is_ordinary))
        return found;
    for (int64_t i = 0; i < rows->count; i++) {
        if (!is_ordinary[i])
            found.factor[i] = 1 / careful_scale(rows, i);
    }
    return found;
}

static row_mappings map_to_bytes(const struct float_rows *rows) {
    vec least[LANES], most[LANES];
    for (int64_t i = 0; i < LANES; i++) {
        vec low = {0}, high = {0}, nan = {0};
        if (i < rows->count)
            FOR_EACH_OF_ROW(rows, i, low = vec_min(x, low), high = vec_max(x, high),
                            nan = (vec)((mask)nan | (mask)(x * 0)));
        least[i] = low;
        most[i] = vec_select(mask_numbers(nan), high, vec_splat(ELEMENT_INFINITY));
    }
    vec low = vec_reduce_each(least, LANES, vec_min), high = vec_reduce_each(most, LANES, vec_max);
    vec step = vec_max(high / BYTE_STEPS - low / BYTE_STEPS, vec_splat(1e-37F));
    vec factor = 1 / (step + step * 0);
    return (row_mappings){factor, vec_ceil(-low * factor) + LEAST_BYTE};
}

/* x / scale, correctly rounded, for an x that cannot overflow it. One step of Newton's method
 * corrects the product with the reciprocal, and takes a fraction of a division's time. */
ALWAYS_INLINE vec divided(vec x, vec scale, vec reciprocal) {
#ifdef HAS_FMA
    vec estimate = x * reciprocal;
    return vec_fma(vec_fma(-estimate, scale, x), reciprocal, estimate);
#else
    (void)reciprocal;
    return x / scale;
#endif
}

/* How one row becomes integers. `scale`, `low` and `high` are those of a given quantisation. */
typedef struct {
    vec factor, zero_point, scale, low, high;
} row_mapping;

/* Returns the integers plus INTEGER_ROUNDER. */
ALWAYS_INLINE vec map_vector(vec x, const row_mapping *by, bool is_given) {
    if (!is_given)
        return vec_fma(x, by->factor, by->zero_point + INTEGER_ROUNDER);
    x = divided(vec_min(vec_max(x, by->low), by->high), by->scale, by->factor);
    return x + INTEGER_ROUNDER + by->zero_point;
}

/* The low halves of the lanes of two vectors, as one. */
ALWAYS_INLINE vec low_halves(vec a, vec b) {
    typedef int16_t halves __attribute__((vector_size(VECTOR_BYTES)));
#define EVEN_HALVES(lane, unused) 4 * (lane), 4 * (lane) + 2
    return (vec)__builtin_shufflevector((halves)a, (halves)b, EACH_LANE(EVEN_HALVES, 0));
}

/* Makes a vector of words, from `count` floats or as many as it holds. */
ALWAYS_INLINE void store_words(element *to, const element *from, int64_t count,
                               const row_mapping *by, bool is_given, int bits, vec *sum) {
    typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
    vec first = map_vector(vec_load_up_to(from, count), by, is_given);
    vec second = map_vector(vec_load_up_to(from + LANES, count - LANES), by, is_given);
    *sum += (first - (by->zero_point + INTEGER_ROUNDER)) +
            (second - (by->zero_point + INTEGER_ROUNDER));
    if (bits == 16)
        vec_store(to, low_halves(first, second));
    else
        *(bytes *)to = __builtin_convertvector((halves)low_halves(first, second), bytes);
}

/* Writes one row, and up to a vector past its end. Returns its sum, less the zero points. */
ALWAYS_INLINE vec write_row(element *to, const element *from, int64_t k, const row_mapping *by,
                            bool is_given, int bits) {
    enum { STEPS = 2 * LANES };
    vec sum = {0};
    for (; k >= STEPS; k -= STEPS, from += STEPS, to += STEPS * bits / 32)
        store_words(to, from, STEPS, by, is_given, bits, &sum);
    if (k > 0)
        store_words(to, from, k, by, is_given, bits, &sum);
    return sum;
}

/* Takes up to LANES rows. Returns how many it has written: those before the first that is not
 * finite. */
ALWAYS_INLINE int64_t quantize_some(const struct float_rows *rows, const quantization *given,
                                    int bits, bool sums) {
    row_mappings all =
        given       ? (row_mappings){vec_splat(1 / given->scale),
                                     vec_splat(bits == 8 ? given->zero_point + LEAST_BYTE : 0)}
        : bits == 8 ? map_to_bytes(rows)
                    : map_to_int16(rows);
    element factors[LANES], zero_points[LANES], scales[LANES];
    vec_store(factors, all.factor);
    vec_store(zero_points, all.zero_point);
    vec_store(scales, given ? vec_splat(given->scale) : 1 / all.factor);
    struct float_rows local = *rows;
    int64_t i = 0;
    for (; i < local.count && !isnan(factors[i]); i++) {
        row_mapping by = {vec_splat(factors[i]), vec_splat(bits == 8 ? zero_points[i] : 0),
                          vec_splat(scales[i])};
        element *to = local.to + i * local.to_stride;
        const element *from = local.from + i * local.from_stride;
        vec sum;
        if (given) {
            by.low = -given->zero_point * by.scale;
            by.high = (UINT8_MAX - given->zero_point) * by.scale;
            sum = write_row(to, from, local.k, &by, true, bits);
        } else {
            sum = write_row(to, from, local.k, &by, false, bits);
        }
        *(row_scale *)(local.scales + i * local.scales_stride) =
            (row_scale){scales[i], zero_points[i], {sums ? vec_sum(sum) : 0}};
    }
    return i;
}

void quantize_rows(struct float_rows rows) {
    for (int64_t rest = rows.count; rest > 0; rest -= LANES) {
        rows.count = smaller(rest, LANES);
        quantize_some(&rows, NULL, 16, false);
        rows.from += LANES * rows.from_stride;
        rows.to += LANES * rows.to_stride;
        rows.scales += LANES * rows.scales_stride;
    }
}

/* Copies the taps of some rows together. */
static void gather_rows(element *to, int64_t stride, const struct gemm *block, range rows) {
    int64_t k = block->k, whole = k / LANES * LANES;
    for (int64_t tap = 0, taps = block->taps; tap < taps; tap++, to += k) {
        const element *const *table = block->a_rows + tap * block->m + rows.first;
        for (int64_t i = 0; i < length_of(rows); i++) {
            const element *from = table[i];
            for (int64_t j = 0; j < whole; j += LANES)
                vec_store(to + i * stride + j, vec_load(from + j));
            if (whole < k)
                vec_store(to + i * stride + whole, vec_load_first(from + whole, k - whole));
        }
    }
}

/* The same for bytes, which become floats less their zero point. */
static void gather_bytes(element *to, int64_t stride, const struct gemm *block, range rows,
                         element zero_point) {
    int64_t k = block->k, taps = block->a_rows ? block->taps : 1;
    for (int64_t row = rows.first; row < rows.last; row++, to += stride) {
        for (int64_t tap = 0; tap < taps; tap++) {
            const uint8_t *from = block->a_rows
                                      ? (const uint8_t *)block->a_rows[tap * block->m + row]
                                      : (const uint8_t *)block->a.data + row * block->a.row_stride;
            for (int64_t j = 0; j < k; j += LANES)
                vec_store(to + tap * k + j, vec_load_bytes(from + j, k - j) - zero_point);
        }
    }
}

ALWAYS_INLINE int64_t quantize(struct gemm *block, const quantization *given, struct packed_a *to,
                               int bits, bool sums) {
    enum { SCALES_STRIDE = sizeof(row_scale) / ELEMENT_BYTES };
    int64_t k = (block->a_rows ? block->taps : 1) * block->k, words = divide_up(k * bits, 32);
    int64_t stride = packed_row_stride(words), done = 0;
    for (range some = {0, 0}; done == some.last && done < block->m;) {
        some = next_block(some, LANES, (range){0, block->m});
        struct float_rows rows = {to->gathered,
                                  odd_stride(k + LANES),
                                  length_of(some),
                                  k,
                                  to->words + done * stride,
                                  stride,
                                  (element *)&to->scales[done],
                                  SCALES_STRIDE};
        quantization unit = {1, block->a_has_bytes ? given->zero_point : 0};
        if (block->a_has_bytes) {
            gather_bytes(to->gathered, rows.from_stride, block, some, unit.zero_point);
        } else if (block->a_rows) {
            gather_rows(to->gathered, rows.from_stride, block, some);
        } else {
            rows.from = block->a.data + done * block->a.row_stride;
            rows.from_stride = block->a.row_stride;
        }
        done += quantize_some(&rows, block->a_has_bytes ? &unit : given, bits, sums);
    }
    for (int64_t row = 0; block->a_has_bytes && row < done; row++)
        to->scales[row].scale = given->scale;
    if (done > 0) {
        block->a = (gemm_a){to->words, stride, 1};
        block->row_scales = (gemm_a){(element *)to->scales, SCALES_STRIDE};
        block->a_rows = NULL;
        block->cold_a = false;
        block->k = words;
    }
    return done;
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
