#include "kernels/elementwise/staging.h"

#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef uint64_t two_words __attribute__((vector_size(16)));

/* Each store of two words may run into the next row, which is written later. */
ALWAYS_INLINE void fill_rows(char *to, int64_t row_bytes, strided_rows from, int64_t rows,
                             size_t bytes) {
    const uint64_t in_every_place = UINT64_MAX / (UINT64_MAX >> (64 - 8 * bytes));
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; row++, to += row_bytes) {
        uint64_t word = 0;
        memcpy(&word, from.data + row * from.row_stride * (int64_t)bytes, bytes);
        two_words words = (two_words){0} + word * in_every_place;
        memcpy(to, &words, sizeof words);
        for (int64_t i = sizeof words; i < row_bytes; i += (int64_t)sizeof words)
            memcpy(to + i, &words, sizeof words);
    }
}

/* Only a buffer is ever the target of a source that repeats. */
ALWAYS_INLINE void copy_rows(strided_rows to, strided_rows from, int64_t rows, int64_t columns,
                             size_t bytes) {
    const int64_t size = (int64_t)bytes;
    if (from.column_stride == 0) {
        fill_rows(to.data, columns * size, from, rows, bytes);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride * size;
        const char *source = from.data + row * from.row_stride * size;
        if (from.column_stride == 1 && to.column_stride == 1 && columns >= 8) {
            memcpy(target, source, (size_t)columns * bytes);
            continue;
        }
#pragma GCC unroll 4
        for (int64_t i = 0; i < columns; i++)
            memcpy(target + i * to.column_stride * size, source + i * from.column_stride * size,
                   bytes);
    }
}

static void copy_by_size(strided_rows to, strided_rows from, int64_t rows, int64_t columns,
                         int64_t element_bytes) {
    if (element_bytes == 1)
        copy_rows(to, from, rows, columns, 1);
    else if (element_bytes == 2)
        copy_rows(to, from, rows, columns, 2);
    else if (element_bytes == 4)
        copy_rows(to, from, rows, columns, 4);
    else
        copy_rows(to, from, rows, columns, 8);
}

void gather_rows(char *buffer, strided_rows from, int64_t rows, int64_t columns,
                 int64_t element_bytes) {
    copy_by_size((strided_rows){buffer, columns, 1}, from, rows, columns, element_bytes);
}

void scatter_rows(strided_rows to, const char *buffer, int64_t rows, int64_t columns,
                  int64_t element_bytes) {
    copy_by_size(to, (strided_rows){(char *)buffer, columns, 1}, rows, columns, element_bytes);
}

/* Repeats the first `done` bytes until there are `total`. */
static void repeat_by_doubling(char *buffer, int64_t done, int64_t total) {
    for (; done < total; done *= 2)
        memcpy(buffer + done, buffer, (size_t)smaller(done, total - done));
}

char *gather_axes(char *buffer, const char *from, gather_source source, int axis, int64_t steps) {
    const iterator_axis *axes = source.iterator->axes;
    int64_t stride = axes[axis].strides[source.operand], bytes = source.element_bytes;
    if (axis == 0 || (axis == 1 && stride != 0)) {
        int64_t rows = axis == 0 ? 1 : steps, columns = axis == 0 ? steps : axes[0].length;
        gather_rows(buffer, (strided_rows){(char *)from, stride, axes[0].strides[source.operand]},
                    rows, columns, bytes);
        return buffer + rows * columns * bytes;
    }
    char *end = gather_axes(buffer, from, source, axis - 1, axes[axis - 1].length);
    int64_t step_bytes = end - buffer;
    if (stride == 0)
        repeat_by_doubling(buffer, step_bytes, steps * step_bytes);
    for (int64_t step = 1; stride != 0 && step < steps; step++)
        end =
            gather_axes(end, from + step * stride * bytes, source, axis - 1, axes[axis - 1].length);
    return buffer + steps * step_bytes;
}
