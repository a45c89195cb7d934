#include "kernels/movement/transpose.h"

#include "kernels/movement/blocks.h"
#include "kernels/simd/shuffle.h"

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
static void transpose_patches(transposition copy) {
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
ALWAYS_INLINE bool transpose_pixels(transposition copy, int channels) {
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

/* Element by element, with the longer side in the inner loop. */
static void transpose_thin(transposition copy) {
    if (copy.columns >= copy.rows)
        copy_block((block_target){copy.to, copy.to_stride, 1},
                   (block_source){copy.from, 1, copy.from_stride, 1},
                   (extent){copy.rows, copy.columns, 1});
    else
        copy_block((block_target){copy.to, 1, copy.to_stride},
                   (block_source){copy.from, copy.from_stride, 1, 1},
                   (extent){copy.columns, copy.rows, 1});
}

void transpose(const transposition *copy) {
    if (transpose_pixels(*copy, 2) || transpose_pixels(*copy, 3) || transpose_pixels(*copy, 4))
        return;
    if (copy->rows >= LANES && copy->columns >= BLOCK_LANES)
        transpose_patches(*copy);
    else
        transpose_thin(*copy);
}
