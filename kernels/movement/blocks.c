#include "kernels/movement/blocks.h"

#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

/* From here on, libc repays the call by aligning its stores. */
enum { LONG_ROW = 512 / ELEMENT_BYTES };

typedef void row_function(element *to, const element *from, int64_t step, int64_t count);

ALWAYS_INLINE void each_row(block_target to, block_source from, extent size, row_function *move) {
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.cells + plane * to.plane_stride;
        const element *x = from.cells + plane * from.plane_stride;
        for (int64_t row = 0; row < size.rows; row++)
            move(y + row * to.row_stride, x + row * from.row_stride, from.column_stride,
                 size.columns);
    }
}

ALWAYS_INLINE void copy_cells(element *to, const element *from, int64_t step, int64_t count) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) to[i] = from[i * step];
}

ALWAYS_INLINE void copy_row(element *to, const element *from, int64_t step, int64_t count) {
    (void)step;
    copy_run(to, from, count);
}

ALWAYS_INLINE void fill_row(element *to, const element *from, int64_t step, int64_t count) {
    (void)step;
    fill_run(to, *from, count);
}

ALWAYS_INLINE void copy_long_row(element *to, const element *from, int64_t step, int64_t count) {
    (void)step;
    memcpy(to, from, (size_t)count * ELEMENT_BYTES);
}

ALWAYS_INLINE void mirror_row(element *to, const element *from, int64_t step, int64_t count) {
    (void)step;
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, vec_reverse(vec_load(from - i - (LANES - 1))));
    vec_store(to + count - LANES, vec_reverse(vec_load(from - (count - 1))));
}

/* The first or the last cell of each 2 or 4. */
ALWAYS_INLINE vec load_spaced(const element *from, int64_t step, bool last) {
    vec low = vec_every_other(vec_load(from), vec_load(from + LANES), last);
    if (step == 2)
        return low;
    from += LANES + LANES;
    return vec_every_other(low, vec_every_other(vec_load(from), vec_load(from + LANES), last),
                           last);
}

/* For more than LANES cells. The last vector is read early, so as to end on the last cell. */
ALWAYS_INLINE void copy_spaced(element *to, const element *from, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, load_spaced(from + i * step, step, false));
    vec_store(to + count - LANES, load_spaced(from + (count - LANES - 1) * step + 1, step, true));
}

ALWAYS_INLINE void each_spaced_row(block_target to, block_source from, extent size, int64_t step) {
    from.column_stride = step;
    each_row(to, from, size, copy_spaced);
}

/* For rows of `width` bytes to twice as many. They take so little that the loop is unrolled. */
ALWAYS_INLINE void copy_short_rows(block_target to, block_source from, extent size, size_t width) {
    size_t bytes = (size_t)size.columns * ELEMENT_BYTES;
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.cells + plane * to.plane_stride;
        const element *x = from.cells + plane * from.plane_stride;
        _Pragma("GCC unroll 4") for (int64_t row = 0; row < size.rows; row++) {
            if (width == ELEMENT_BYTES)
                y[row * to.row_stride] = x[row * from.row_stride];
            else
                copy_both_ends(y + row * to.row_stride, x + row * from.row_stride, bytes, width);
        }
    }
}

/* For two columns or more. */
static void copy_touching(block_target to, block_source from, extent size) {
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
        copy_touching(to, from, size);
    else if (from.column_stride == 0)
        each_row(to, from, size, fill_row);
    else if (from.column_stride == -1 && size.columns >= LANES)
        each_row(to, from, size, mirror_row);
    else if (from.column_stride == 2 && size.columns > LANES)
        each_spaced_row(to, from, size, 2);
    else if (from.column_stride == 4 && size.columns > LANES)
        each_spaced_row(to, from, size, 4);
    else
        each_row(to, from, size, copy_cells);
}

void clear_block(block_target to, extent size) {
    static const element zero = 0;
    if (size.columns == to.row_stride)
        size = (extent){size.planes, 1, size.rows * size.columns};
    if (size.rows > 0 && size.columns > 0)
        copy_block(to, (block_source){&zero}, size);
}
