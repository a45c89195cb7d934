#include "kernels/gemm/formats.h"

#include "kernels/simd/arithmetic.h"
#include "kernels/simd/float16.h"

/* Each function here goes through its panel a vector of columns at a time. */

static vec to_floats(int32_vec whole) {
    return __builtin_convertvector(whole, vec);
}

/* Rounds, and gives the integer's low `bits`. */
ALWAYS_INLINE uint32_vec to_bits(vec x, int bits) {
    return (uint32_vec)(x + INTEGER_ROUNDER) & ((1U << bits) - 1);
}

/* Number `place` of the signed integers of `bits` in each word. */
ALWAYS_INLINE int32_vec signed_field(vec words, int place, int bits) {
    return (int32_vec)((uint32_vec)words << (32 - bits - place * bits)) >> (32 - bits);
}

ALWAYS_INLINE int32_vec unsigned_field(vec words, int place, int bits) {
    return (int32_vec)((uint32_vec)words >> (place * bits) & ((1U << bits) - 1));
}

/* The least and the greatest of some steps. */
typedef struct {
    vec least, most;
} bounds;

static bounds bounds_of(const element *from, range steps, int64_t width) {
    bounds found = {vec_load(from + steps.first * width), vec_load(from + steps.first * width)};
    for (int64_t step = steps.first; step < steps.last; step++)
        found = (bounds){vec_min(vec_load(from + step * width), found.least),
                         vec_max(vec_load(from + step * width), found.most)};
    return found;
}

static vec largest_size(bounds of) {
    return vec_max(of.most, -of.least);
}

/* Takes the place of a scale of 0, whose weights are all 0. */
static vec nonzero(vec scale) {
    return vec_max(scale, vec_splat(1e-36F));
}

/* Packs (weight - offset) / divisor for some steps, and returns the sum of those integers. */
ALWAYS_INLINE vec pack_words(element *to, const element *from, range steps, int64_t width,
                             vec offset, vec divisor, int bits) {
    vec sum = {0};
    for (int64_t step = steps.first; step < steps.last; to += width) {
        uint32_vec words = {0};
        for (int shift = 0; shift < 32 && step < steps.last; shift += bits, step++) {
            vec whole = vec_round((vec_load(from + step * width) - offset) / divisor);
            words |= to_bits(whole, bits) << shift;
            sum += whole;
        }
        vec_store(to, (vec)words);
    }
    return sum;
}

static void store_header(element *to, int64_t width, vec offset, vec sum, vec scale) {
    vec_store(to + HEADER_OFFSET * width, offset);
    vec_store(to + HEADER_SUM * width, sum);
    vec_store(to + HEADER_SCALE * width, scale);
}

/* float16 */

static void pack_float16(element *to, const element *from, const element *scales,
                         const panel_block *block) {
    (void)scales;
    for (int64_t step = 0, width = block->width; step < block->k; step += 2, from += width) {
        for (int64_t j = 0; j < width; j += LANES, from += LANES, to += LANES) {
            vec next = step + 1 < block->k ? vec_load(from + width) : vec_splat(0);
            vec_store(
                to, (vec)(float16_from_float32(vec_load(from)) | float16_from_float32(next) << 16));
        }
    }
}

/* Takes the low half of each lane. */
ALWAYS_INLINE vec widen_halves(uint32_vec words) {
#ifdef HAS_MASK_REGISTERS
    vec floats;
    __asm__("vpmovdw %1, %t0\n\tvcvtph2ps %t0, %0" : "=v"(floats) : "v"(words));
    return floats;
#else
    return float32_from_float16(words);
#endif
}

static void unpack_float16(element *to, const element *from, const panel_block *block,
                           range steps) {
    for (int64_t step = steps.first, width = block->width; step < steps.last; step++) {
        const element *words = from + step / 2 * width;
        for (int64_t j = 0; j < width; j += LANES, to += LANES)
            vec_store(to, widen_halves((uint32_vec)vec_load(words + j) >> (step % 2 * 16)));
    }
}

const struct weight_format float16_format = {2, .pack = pack_float16, .unpack = unpack_float16};

/* int16 and int8 */

/* The scale that keeps a column within both its norm and 16 bits. */
static vec int16_scale(const element *from, int64_t k, int64_t width) {
    vec size = nonzero(largest_size(bounds_of(from, (range){0, k}, width))), squares = {0};
    for (int64_t step = 0; step < k; step++) {
        vec share = vec_load(from + step * width) / size;
        squares = vec_fma(share, share, squares);
    }
    return size * vec_max(vec_sqrt(squares) / COLUMN_NORM, vec_splat(1.0F / LARGEST_INT16));
}

static vec pair_sums(const element *words, int64_t rows, int64_t width) {
    uint32_vec sums = {0};
    for (; rows >= 3; rows -= 3, words += 3 * width) {
        for (int place = 0; place < 2; place++)
            sums -= (uint32_vec)(signed_field(vec_load(words), place, 16) *
                                 signed_field(vec_load(words + width), place, 16));
    }
    return (vec)sums;
}

static void pack_int16(element *to, const element *from, const element *scales,
                       const panel_block *block) {
    (void)scales;
    for (int64_t j = 0, width = block->width; j < width; j += LANES) {
        vec scale = int16_scale(from + j, block->k, width), zeros = {0};
        element *words = to + HEADER_ROWS * width + j;
        pack_words(words, from + j, (range){0, block->k}, width, zeros, scale, 16);
        store_header(to + j, width, zeros, pair_sums(words, divide_up(block->k, 2), width), scale);
    }
}

/* Given integers are stored exactly, with an offset where they do not fit a signed byte. */
static void pack_int8(element *to, const element *from, const element *scales,
                      const panel_block *block) {
    for (int64_t j = 0, width = block->width; j < width; j += LANES) {
        bounds of = bounds_of(from + j, (range){0, block->k}, width);
        vec scale = scales ? vec_load(scales + j) : nonzero(largest_size(of) / INT8_MAX),
            offset = {0};
        if (scales)
            offset = vec_max(of.most - INT8_MAX, offset) + vec_min(of.least - INT8_MIN, offset);
        vec sum = pack_words(to + HEADER_ROWS * width + j, from + j, (range){0, block->k}, width,
                             offset, scales ? vec_splat(1) : scale, 8);
        store_header(to + j, width, offset, sum, scale);
    }
}

ALWAYS_INLINE void unpack_integers(element *to, const element *from, int64_t width, range steps,
                                   int bits) {
    for (int64_t step = steps.first; step < steps.last; step++) {
        const element *words = from + (HEADER_ROWS + step / (32 / bits)) * width;
        for (int64_t j = 0; j < width; j += LANES, to += LANES) {
            vec whole =
                to_floats(signed_field(vec_load(words + j), (int)(step % (32 / bits)), bits));
            vec_store(to, (whole + vec_load(from + HEADER_OFFSET * width + j)) *
                              vec_load(from + HEADER_SCALE * width + j));
        }
    }
}

static void unpack_int16(element *to, const element *from, const panel_block *block, range steps) {
    unpack_integers(to, from, block->width, steps, 16);
}

static void unpack_int8(element *to, const element *from, const panel_block *block, range steps) {
    unpack_integers(to, from, block->width, steps, 8);
}

const struct weight_format int16_format = {2, HEADER_ROWS, .pack = pack_int16,
                                           .unpack = unpack_int16};
const struct weight_format int8_format = {4, HEADER_ROWS, .pack = pack_int8, .unpack = unpack_int8};

ALWAYS_INLINE vec int16_pairs(int32_vec first, int32_vec second) {
    return (vec)(((uint32_vec)first & UINT16_MAX) | (uint32_vec)second << 16);
}

void widen_int8(element *to, const element *from, const panel_block *block) {
    int64_t width = block->width, rows = divide_up(block->k, 4);
    memcpy(to, from, (size_t)(HEADER_ROWS * width) * ELEMENT_BYTES);
    for (int64_t j = 0; j < width; j += LANES) {
        int32_vec offset =
            __builtin_convertvector(vec_load(from + HEADER_OFFSET * width + j), int32_vec);
        element *pairs = to + HEADER_ROWS * width + j;
        for (int64_t row = 0; row < rows; row++) {
            vec words = vec_load(from + (HEADER_ROWS + row) * width + j);
            UNROLL
            for (int place = 0; place < 4; place += 2, pairs += width)
                vec_store(pairs, int16_pairs(signed_field(words, place, 8) + offset,
                                             signed_field(words, place + 1, 8) + offset));
        }
    }
}

/* Blocks. The header has only a scale, which is that of their form in 16 bits. */

enum { GROUP_SCALE, GROUP_OFFSET, GROUP_ROWS };

ALWAYS_INLINE int64_t group_start(const panel_block *block, int64_t group, int bits) {
    return (1 + group * (GROUP_ROWS + block->group * bits / 32)) * block->width;
}

ALWAYS_INLINE void pack_blocks(element *to, const element *from, const element *scales,
                               const panel_block *block, int bits) {
    for (int64_t j = 0, width = block->width; j < width; j += LANES) {
        vec size = nonzero(vec_splat(0)), squares = {0};
        for (int64_t group = 0; group * block->group < block->k; group++) {
            range steps = block_of(group, block->group, block->k);
            bounds of = bounds_of(from + j, steps, width);
            element *start = to + group_start(block, group, bits) + j;
            vec scale = vec_load(scales + group * width + j);
            vec_store(start + GROUP_SCALE * width, scale);
            vec_store(start + GROUP_OFFSET * width, of.least);
            pack_words(start + GROUP_ROWS * width, from + j, steps, width, of.least, vec_splat(1),
                       bits);
            size = vec_max(largest_size(of) * vec_abs(scale), size);
        }
        for (int64_t step = 0; step < block->k; step++) {
            vec share = vec_load(from + step * width + j) *
                        vec_load(scales + step / block->group * width + j) / size;
            squares = vec_fma(share, share, squares);
        }
        vec_store(to + j,
                  size * vec_max(vec_sqrt(squares) / COLUMN_NORM, vec_splat(1.0F / LARGEST_INT16)));
    }
}

ALWAYS_INLINE void unpack_blocks(element *to, const element *from, const panel_block *block,
                                 range steps, int bits) {
    const int each = 32 / bits;
    int64_t width = block->width;
    for (int64_t first = steps.first / each * each; first < steps.last; first += each) {
        const element *start = from + group_start(block, first / block->group, bits);
        const element *row = start + (GROUP_ROWS + first % block->group / each) * width;
        for (int64_t j = 0; j < width; j += LANES) {
            vec scale = vec_load(start + GROUP_SCALE * width + j), words = vec_load(row + j);
            vec offset = vec_load(start + GROUP_OFFSET * width + j);
            UNROLL
            for (int place = 0; place < each; place++) {
                if (first + place >= steps.first && first + place < steps.last)
                    vec_store(to + (first + place - steps.first) * width + j,
                              (to_floats(unsigned_field(words, place, bits)) + offset) * scale);
            }
        }
    }
}

ALWAYS_INLINE void widen_blocks(element *to, const element *from, const panel_block *block,
                                int bits) {
    const int each = 32 / bits;
    int64_t width = block->width;
    for (int64_t j = 0; j < width; j += LANES) {
        vec inverse = 1 / vec_load(from + j);
        vec_store(to + HEADER_SCALE * width + j, vec_load(from + j));
        element *pairs = to + HEADER_ROWS * width + j;
        for (int64_t group = 0; group * block->group < block->k; group++) {
            const element *row = from + group_start(block, group, bits) + j;
            vec factor = vec_load(row + GROUP_SCALE * width) * inverse;
            vec offset = vec_load(row + GROUP_OFFSET * width);
            row += GROUP_ROWS * width;
            for (int64_t rest = length_of(block_of(group, block->group, block->k)); rest > 0;
                 rest -= each, row += width) {
                int32_vec rounded[8];
                UNROLL
                for (int place = 0; place < each; place++)
                    rounded[place] = (int32_vec)vec_fma(
                        to_floats(unsigned_field(vec_load(row), place, bits)) + offset, factor,
                        vec_splat(INTEGER_ROUNDER));
                UNROLL
                for (int place = 0; place < each; place += 2, pairs += width)
                    vec_store(pairs, int16_pairs(rounded[place], rounded[place + 1]));
            }
        }
    }
}

#define DEFINE_BLOCKS(bits)                                                                     \
    static void pack_blocks##bits(element *to, const element *from, const element *scales,      \
                                  const panel_block *block) {                                   \
        pack_blocks(to, from, scales, block, bits);                                             \
    }                                                                                           \
    static void unpack_blocks##bits(element *to, const element *from, const panel_block *block, \
                                    range steps) {                                              \
        unpack_blocks(to, from, block, steps, bits);                                            \
    }                                                                                           \
    void widen_blocks##bits(element *to, const element *from, const panel_block *block) {       \
        widen_blocks(to, from, block, bits);                                                    \
    }                                                                                           \
    const struct weight_format blocks##bits##_format = {32 / (bits), 1, GROUP_ROWS,             \
                                                        pack_blocks##bits, unpack_blocks##bits};
DEFINE_BLOCKS(4)
DEFINE_BLOCKS(8)
