#include "kernels/patches/accumulator.h"

#include "kernels/simd/shuffle.h"

static void add_scalars(block_target to, block_source from, extent size) {
    for (int64_t plane = 0; plane < size.planes; plane++) {
        for (int64_t row = 0; row < size.rows; row++) {
            element *y = to.data + plane * to.plane_stride + row * to.row_stride;
            const element *x = from.data + plane * from.plane_stride + row * from.row_stride;
            for (int64_t i = 0; i < size.columns; i++)
                y[i] += x[i];
        }
    }
}

ALWAYS_INLINE void add_where(element *y, const element *x, mask wanted) {
    vec_store(y, vec_load(y) + (vec)((mask)vec_load(x) & wanted));
}

/* Stores are aligned, as others cost several times as much. The lanes outside the block gain a
 * zero, which changes no sum that began at zero. */
ALWAYS_INLINE void add_vectors(block_target to, block_source from, extent size, int64_t lead,
                               bool single) {
    int64_t last = single ? 0 : (lead + size.columns - 1) / LANES * LANES;
    mask head = ~mask_first(lead), tail = mask_first(lead + size.columns - last);
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.data + plane * to.plane_stride - lead;
        const element *x = from.data + plane * from.plane_stride - lead;
        for (int64_t row = 0; row < size.rows; row++, y += to.row_stride, x += from.row_stride) {
            add_where(y, x, single ? head & tail : head);
            _Pragma("GCC unroll 2") for (int64_t i = LANES; i < last; i += LANES)
                vec_store(y + i, vec_load(y + i) + vec_load(x + i));
            if (!single)
                add_where(y + last, x + last, tail);
        }
    }
}

void accumulator_add(const block_target *target, const block_source *source, const extent *extents,
                     bool may_overread) {
    block_target to = *target;
    block_source from = *source;
    extent size = *extents;
    lengthen_inner_loop(&to, &from, &size);
    int64_t lead = (int64_t)((uintptr_t)to.data % VECTOR_BYTES / ELEMENT_BYTES);
    if (!may_overread)
        add_scalars(to, from, size);
    else if (lead + size.columns <= LANES)
        add_vectors(to, from, size, lead, true);
    else
        add_vectors(to, from, size, lead, false);
}

ALWAYS_INLINE vec load_sums(const element *from) {
    return vec_plain_nan(vec_load(from));
}

ALWAYS_INLINE void write_contiguous(element *y, const element *x, int64_t count) {
    if (count < LANES) {
        vec_store_first(y, load_sums(x), count);
        return;
    }
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(y + i, load_sums(x + i));
    vec_store(y + count - LANES, load_sums(x + count - LANES));
}

ALWAYS_INLINE void interleave_subrows(element *y, element *row, const accumulator *sums) {
    int64_t count = sums->size.columns, i = 0;
    for (int64_t j = 0; j < sums->row_stride; j += LANES)
        vec_store(row + j, load_sums(row + j));
    for (; sums->subrows == 2 && 2 * (i + LANES) <= count; i += LANES) {
        vec evens = vec_load(row + i), odds = vec_load(row + sums->subrow_stride + i);
        vec_store(y + 2 * i, vec_zip_low(evens, odds));
        vec_store(y + 2 * i + LANES, vec_zip_high(evens, odds));
    }
    for (int64_t subrow = 0; subrow < sums->subrows; subrow++) {
        const element *x = row + subrow * sums->subrow_stride + i;
        for (int64_t column = i * sums->subrows + subrow; column < count; column += sums->subrows)
            y[column] = *x++;
    }
}

void accumulator_write(accumulator sums, block_target to) {
    for (int64_t plane = 0; plane < sums.size.planes; plane++) {
        element *y = to.data + plane * to.plane_stride, *x = sums.data + plane * sums.plane_stride;
        for (int64_t row = 0; row < sums.size.rows;
             row++, y += to.row_stride, x += sums.row_stride) {
            if (sums.subrows == 1)
                write_contiguous(y, x, sums.size.columns);
            else
                interleave_subrows(y, x, &sums);
        }
    }
}
