#include "kernels/softmax/lines.h"

#include "kernels/simd/exp.h"
#include "kernels/simd/shuffle.h"

#include <float.h>

typedef enum { MAXIMUM, SUM } reducer;
typedef enum { SUBTRACT, DIVIDE } applier;

/* Vectors are reduced in this many chains, which hides their latency, and in blocks, which keeps
 * the rounding of a sum small. */
enum { CHAINS = 4, BLOCK_VECTORS = 32 * CHAINS };

ALWAYS_INLINE vec neutral(reducer how) {
    return vec_splat((element)(how == SUM ? 0 : ELEMENT_BYTES == 4 ? -FLT_MAX : -DBL_MAX));
}

ALWAYS_INLINE vec merge(reducer how, vec total, vec x) {
    return how == SUM ? total + x : vec_max(x, total);
}

ALWAYS_INLINE vec reduce_vectors(reducer how, const element *from, int64_t count, int64_t stride) {
    vec total = neutral(how);
    int64_t i = 0;
    while (i + CHAINS <= count) {
        vec chains[CHAINS] = {neutral(how), neutral(how), neutral(how), neutral(how)};
        for (int64_t end = smaller(i + BLOCK_VECTORS, count); i + CHAINS <= end; i += CHAINS) {
            UNROLL
            for (int chain = 0; chain < CHAINS; chain++)
                chains[chain] = merge(how, chains[chain], vec_load(from + (i + chain) * stride));
        }
        total =
            merge(how, total,
                  merge(how, merge(how, chains[0], chains[1]), merge(how, chains[2], chains[3])));
    }
    for (; i < count; i++)
        total = merge(how, total, vec_load(from + i * stride));
    return total;
}

ALWAYS_INLINE void reduce_rows(reducer how, element *totals, const element *block,
                               axis_view shape) {
    int64_t whole = (shape.length - 1) / LANES;
    mask in_tail = mask_first(shape.length - whole * LANES);
    for (int64_t row = 0; row < shape.outer; row++, block += shape.length) {
        vec tail = vec_select(in_tail, vec_load(block + whole * LANES), neutral(how));
        vec total = merge(how, reduce_vectors(how, block, whole, LANES), tail);
        totals[row] = how == SUM ? vec_sum(total) : vec_reduce(total, vec_max);
    }
}

ALWAYS_INLINE void reduce_columns(reducer how, element *totals, const element *block,
                                  axis_view shape) {
    for (int64_t slab = 0; slab < shape.outer; slab++) {
        for (int64_t i = 0; i < shape.inner; i += LANES)
            vec_store(totals + i, reduce_vectors(how, block + i, shape.length, shape.inner));
        totals += shape.inner;
        block += shape.length * shape.inner;
    }
}

void find_maxima(element *maxima, const element *block, axis_view shape) {
    if (shape.inner == 1)
        reduce_rows(MAXIMUM, maxima, block, shape);
    else
        reduce_columns(MAXIMUM, maxima, block, shape);
}

void find_sums(element *sums, const element *block, axis_view shape) {
    if (shape.inner == 1)
        reduce_rows(SUM, sums, block, shape);
    else
        reduce_columns(SUM, sums, block, shape);
}

ALWAYS_INLINE vec apply(applier how, const element *from, const element *values, bool one_value,
                        int64_t i) {
    vec x = vec_load(from + i), other = one_value ? vec_splat(*values) : vec_load(values + i);
    return how == SUBTRACT ? x - other : x / other;
}

/* A run that is shorter than a vector spills over the ones after it, if there is `room`. */
ALWAYS_INLINE void apply_run(applier how, element *restrict to, const element *from,
                             const element *restrict values, bool one_value, int64_t count,
                             int64_t room) {
    if (room < LANES) {
        vec_store_first(to, apply(how, from, values, one_value, 0), count);
        return;
    }
    int64_t last = larger(count - LANES, 0);
    for (int64_t i = 0; i < last; i += LANES)
        vec_store(to + i, apply(how, from, values, one_value, i));
    vec_store(to + last, apply(how, from, values, one_value, last));
}

ALWAYS_INLINE void apply_lines(applier how, element *to, int64_t stride, const element *block,
                               const element *values, axis_view shape) {
    int64_t cells = shape.outer * shape.length * shape.inner;
    if (stride == 1) {
        for (int64_t row = 0, at = 0; row < shape.outer; row++, at += shape.length)
            apply_run(how, to + at, block + at, values + row, true, shape.length, cells - at);
        return;
    }
    for (int64_t slab = 0, at = 0; slab < shape.outer; slab++, values += shape.inner) {
        for (int64_t row = slab * shape.length; row < (slab + 1) * shape.length;
             row++, at += shape.inner)
            apply_run(how, to + row * stride, block + at, values, false, shape.inner,
                      stride == shape.inner ? cells - at : shape.inner);
    }
}

/* The exponentials are a pass of their own, which fills every lane whatever the shape. */
void exponentiate(element *to, const element *block, const element *maxima, axis_view shape) {
    apply_lines(SUBTRACT, to, shape.inner, block, maxima, shape);
    for (int64_t i = 0, cells = shape.outer * shape.length * shape.inner; i < cells; i += LANES)
        vec_store(to + i, vec_exp_nonpositive(vec_load(to + i)));
}

void divide_lines(element *to, int64_t stride, const element *block, const element *sums,
                  axis_view shape) {
    apply_lines(DIVIDE, to, stride, block, sums, shape);
}
