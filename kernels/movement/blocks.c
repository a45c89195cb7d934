#include "kernels/movement/blocks.h"

#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

/* From here on, libc repays the call by aligning its stores. */
enum { LONG_ROW = 512 / ELEMENT_BYTES };

typedef void row_function(element *to, const element *from, int64_t stride, int64_t count);

ALWAYS_INLINE void each_row(block_target to, block_source from, extent size, row_function *move) {
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.data + plane * to.plane_stride;
        const element *x = from.data + plane * from.plane_stride;
        for (int64_t row = 0; row < size.rows; row++)
            move(y + row * to.row_stride, x + row * from.row_stride, from.column_stride,
                 size.columns);
    }
}

ALWAYS_INLINE void copy_strided_row(element *to, const element *from, int64_t stride,
                                    int64_t count) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) to[i] = from[i * stride];
}

ALWAYS_INLINE void copy_row(element *to, const element *from, int64_t stride, int64_t count) {
    (void)stride;
    copy_run(to, from, count);
}

ALWAYS_INLINE void fill_row(element *to, const element *from, int64_t stride, int64_t count) {
    (void)stride;
    fill_run(to, *from, count);
}

ALWAYS_INLINE void copy_long_row(element *to, const element *from, int64_t stride, int64_t count) {
    (void)stride;
    memcpy(to, from, (size_t)count * ELEMENT_BYTES);
}

ALWAYS_INLINE void mirror_row(element *to, const element *from, int64_t stride, int64_t count) {
    (void)stride;
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, vec_reverse(vec_load(from - i - (LANES - 1))));
    vec_store(to + count - LANES, vec_reverse(vec_load(from - (count - 1))));
}

/* The first or the last element of each 2 or 4. */
ALWAYS_INLINE vec load_every_nth(const element *from, int64_t stride, bool last) {
    vec low = vec_every_other(vec_load(from), vec_load(from + LANES), last);
    if (stride == 2)
        return low;
    from += LANES + LANES;
    return vec_every_other(low, vec_every_other(vec_load(from), vec_load(from + LANES), last),
                           last);
}

/* For more than LANES elements. The last vector is read early, so as to end on the last element. */
ALWAYS_INLINE void copy_every_nth(element *to, const element *from, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, load_every_nth(from + i * stride, stride, false));
    vec_store(to + count - LANES,
              load_every_nth(from + (count - LANES - 1) * stride + 1, stride, true));
}

ALWAYS_INLINE void copy_rows_every_nth(block_target to, block_source from, extent size,
                                       int64_t stride) {
    from.column_stride = stride;
    each_row(to, from, size, copy_every_nth);
}

/* For rows of `width` bytes to twice as many. They take so little that the loop is unrolled. */
ALWAYS_INLINE void copy_short_rows(block_target to, block_source from, extent size, size_t width) {
    size_t bytes = (size_t)size.columns * ELEMENT_BYTES;
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.data + plane * to.plane_stride;
        const element *x = from.data + plane * from.plane_stride;
        _Pragma("GCC unroll 4") for (int64_t row = 0; row < size.rows; row++) {
            if (width == ELEMENT_BYTES)
                y[row * to.row_stride] = x[row * from.row_stride];
            else
                copy_both_ends(y + row * to.row_stride, x + row * from.row_stride, bytes, width);
        }
    }
}

/* For two columns or more. */
static void copy_contiguous(block_target to, block_source from, extent size) {
    int64_t bytes = size.columns * ELEMENT_BYTES;
    if (size.columns >= LONG_ROW)
        each_row(to, from, size, copy_long_row);
    else if (bytes > 64)
        each_row(to, from, size, copy_row);
    else if (bytes >= 32)
        copy_short_rows(to, from, size, 32);
    else if (ELEMENT_BYTES == 8 || bytes >= 16)
        copy_short_rows(to, from, size, 16);
    else if (ELEMENT_BYTES == 4 || bytes >= 8)
        copy_short_rows(to, from, size, 8);
    else if (bytes >= 4)
        copy_short_rows(to, from, size, 4);
    else
        copy_short_rows(to, from, size, 2);
}

void copy_block(block_target to, block_source from, extent size) {
    lengthen_inner_loop(&to, &from, &size);
    if (size.columns == 0)
        return;
    if (size.columns == 1)
        copy_short_rows(to, from, size, ELEMENT_BYTES);
    else if (from.column_stride == 1)
        copy_contiguous(to, from, size);
    else if (from.column_stride == 0)
        each_row(to, from, size, fill_row);
    else if (from.column_stride == -1 && size.columns >= LANES)
        each_row(to, from, size, mirror_row);
    else if (from.column_stride == 2 && size.columns > LANES)
        copy_rows_every_nth(to, from, size, 2);
    else if (from.column_stride == 4 && size.columns > LANES)
        copy_rows_every_nth(to, from, size, 4);
    else
        each_row(to, from, size, copy_strided_row);
}

void clear_block(block_target to, extent size) {
    static const element zero = 0;
    if (size.columns == to.row_stride)
        size = (extent){size.planes, 1, size.rows * size.columns};
    if (size.rows > 0 && size.columns > 0)
        copy_block(to, (block_source){&zero}, size);
}
