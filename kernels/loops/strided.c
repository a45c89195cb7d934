#include "kernels/loops/strided.h"

#include "kernels/counts.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

/* From this length on, libc's call and set-up are worth it. */
enum { LONG_ROW_BYTES = 2048 };

/* Rows of `width` bytes or more, but less than twice that, as two moves that may overlap. */
ALWAYS_INLINE void copy_short_rows(strided_copy copy, size_t width) {
    size_t rest = (size_t)copy.columns * ELEMENT_BYTES - width;
#pragma GCC unroll 4
    for (int64_t row = 0; row < copy.rows; row++) {
        char *to = (char *)(copy.to + row * copy.to_stride);
        const char *from = (const char *)(copy.from + row * copy.from_stride);
        memcpy(to, from, width);
        if (width > ELEMENT_BYTES)
            memcpy(to + rest, from + rest, width);
    }
}

void copy_strided(const strided_copy *given) {
    strided_copy copy = *given;
    size_t bytes = (size_t)copy.columns * ELEMENT_BYTES;
    if (copy.columns >= LANES) {
        for (int64_t row = 0; row < copy.rows; row++) {
            element *to = copy.to + row * copy.to_stride;
            const element *from = copy.from + row * copy.from_stride;
            if (bytes >= LONG_ROW_BYTES)
                memcpy(to, from, bytes);
            else
                copy_run(to, from, copy.columns);
        }
        return;
    }
    UNROLL
    for (size_t width = VECTOR_BYTES / 2; width >= ELEMENT_BYTES; width /= 2) {
        if (bytes / width == 1)
            copy_short_rows(copy, width);
    }
}

/* LANES rows and BLOCK_LANES columns. Leaving the blocks of a vector to be stored one by one saves
 * the slow shuffles between them. */
ALWAYS_INLINE void transpose_patch(element *to, int64_t to_stride, const element *from,
                                   int64_t from_stride) {
    vec lines[BLOCK_LANES];
    UNROLL
    for (int i = 0; i < BLOCK_LANES; i++)
        lines[i] = vec_load(from + i * from_stride);
    vec_transpose_blocks(lines);
    UNROLL
    for (int block = 0; block < LANES; block += BLOCK_LANES) {
        UNROLL
        for (int i = 0; i < BLOCK_LANES; i++)
            memcpy(to + (block + i) * to_stride, (const element *)&lines[i] + block,
                   sizeof(element[BLOCK_LANES]));
    }
}

/* The last patch along each side overlaps the one before it. */
static void transpose_patches(strided_copy copy) {
    for (int64_t down = 0; down < copy.rows; down += LANES) {
        int64_t row = smaller(down, copy.rows - LANES);
        for (int64_t across = 0; across < copy.columns; across += BLOCK_LANES) {
            int64_t column = smaller(across, copy.columns - BLOCK_LANES);
            transpose_patch(copy.to + row * copy.to_stride + column, copy.to_stride,
                            copy.from + column * copy.from_stride + row, copy.from_stride);
        }
    }
}

/* These two take LANES pixels of a picture between channels last and channels first. Compilers know
 * each processor's best shuffles for such a loop, such as Arm's interleaving loads and stores. */
ALWAYS_INLINE void split_pixels(element *to, int64_t stride, const element *from, int channels) {
    element planes[4][LANES];
    for (int i = 0; i < LANES; i++) {
        UNROLL
        for (int channel = 0; channel < channels; channel++)
            planes[channel][i] = from[i * channels + channel];
    }
    UNROLL
    for (int channel = 0; channel < channels; channel++)
        vec_store(to + channel * stride, vec_load(planes[channel]));
}

ALWAYS_INLINE void join_pixels(element *restrict to, const element *restrict from, int64_t stride,
                               int channels) {
    for (int i = 0; i < LANES; i++) {
        UNROLL
        for (int channel = 0; channel < channels; channel++)
            to[i * channels + channel] = from[channel * stride + i];
    }
}

/* False unless one side is a picture's pixels, with that many channels and no gaps. */
ALWAYS_INLINE bool transpose_pixels(strided_copy copy, int channels) {
    if (copy.rows == channels && copy.from_stride == channels && copy.columns >= LANES) {
        for (int64_t i = 0; i < copy.columns; i += LANES) {
            int64_t pixel = smaller(i, copy.columns - LANES);
            split_pixels(copy.to + pixel, copy.to_stride, copy.from + pixel * channels, channels);
        }
        return true;
    }
    if (copy.columns == channels && copy.to_stride == channels && copy.rows >= LANES) {
        for (int64_t i = 0; i < copy.rows; i += LANES) {
            int64_t pixel = smaller(i, copy.rows - LANES);
            join_pixels(copy.to + pixel * channels, copy.from + pixel, copy.from_stride, channels);
        }
        return true;
    }
    return false;
}

/* Each line along the longer side is a copy of rows that have one element. */
static void transpose_thin(strided_copy copy) {
    bool wide = copy.columns >= copy.rows;
    for (int64_t i = 0; i < smaller(copy.rows, copy.columns); i++) {
        strided_copy row = {
            copy.to + i * copy.to_stride, copy.from + i, 1, copy.from_stride, copy.columns, 1};
        strided_copy column = {
            copy.to + i, copy.from + i * copy.from_stride, copy.to_stride, 1, copy.rows, 1};
        copy_short_rows(wide ? row : column, ELEMENT_BYTES);
    }
}

void copy_transposed(const strided_copy *copy) {
    if (transpose_pixels(*copy, 2) || transpose_pixels(*copy, 3) || transpose_pixels(*copy, 4))
        return;
    if (copy->rows >= LANES && copy->columns >= BLOCK_LANES)
        transpose_patches(*copy);
    else
        transpose_thin(*copy);
}
