#include "kernels/conv/nhwc/depthwise_block.h"
#include "kernels/simd/pin.h"
#include "kernels/simd/shuffle.h"

enum {
    PIXELS = DEPTHWISE_PIXELS,
    MIN_VECTORS = 4,
    L1_BYTES = 24 << 10, /* for the input rows that consecutive output rows share */
};

/* Up to PIXELS outputs of one row, and some vectors of their channels. */
struct strip {
    int64_t pixel, pixels; /* the first one's number in the block's result, and their count */
    range vectors;
    range tap_rows;   /* those that are not in the padding */
    const element *x; /* column 0 of the row under the first of them */
    int64_t x_column; /* under the first pixel's first tap */
};

static int64_t all_channels(const struct depthwise_block *block) {
    return block->shape.groups * block->shape.out_channels;
}

/* The common kernels. Each input vector is loaded once for all the taps of a row that meet it.
 * `taps` and `stride` are constants, and only taps / 2 columns at either end may be padding. With
 * `sources`, this is for one input channel of each group, which they bring to its output lanes. */
ALWAYS_INLINE void add_row(vec sums[PIXELS], const element *x, int64_t x_stride, range inside,
                           const element *weights, int64_t tap_size, const mask *sources, int taps,
                           int stride) {
    const int span = (PIXELS - 1) * stride + taps;
    vec factors[MAX_UNROLLED_TAPS];
    UNROLL
    for (int64_t tap = 0; tap < taps; tap++)
        factors[tap] = vec_load(weights + tap * tap_size);
    UNROLL
    for (int column = 0; column < span; column++, x += x_stride) {
        if ((column < taps / 2 && column < inside.first) ||
            (column >= span - taps / 2 && column >= inside.last))
            continue;
        vec pixel = sources ? vec_permute(vec_load(x), *sources) : vec_load(x);
        PIN(pixel);
        UNROLL
        for (int i = 0; i < PIXELS; i++) {
            int tap = column - i * stride;
            if (tap >= 0 && tap < taps)
                sums[i] = vec_fma(factors[tap], pixel, sums[i]);
        }
    }
}

ALWAYS_INLINE void run_unrolled(const struct depthwise_block *block, const struct strip *strip,
                                int taps, int stride, bool is_grouped) {
    int64_t width = is_grouped ? block->shape.in_channels : 1; /* a power of two */
    const window *fitted = &block->shape.window;
    range inside = {-strip->x_column, fitted->across.size - strip->x_column};
    int64_t x_stride = block->x_stride, y_stride = block->y_stride, channels = all_channels(block);
    int64_t tap_stride = fitted->down.dilation * block->x_row_stride;
    for (int64_t vector = strip->vectors.first; vector < strip->vectors.last; vector++) {
        int64_t channel = depthwise_channel(vector, channels);
        const element *x = strip->x + strip->x_column * x_stride + channel;
        const element *weights =
            block->weight +
            (vector * fitted->down.kernel + strip->tap_rows.first) * taps * width * LANES;
        vec sums[PIXELS];
        UNROLL
        for (int i = 0; i < PIXELS; i++)
            sums[i] = vec_splat(0);
        for (int64_t rows = length_of(strip->tap_rows); rows > 0; rows--) {
            for (lane_integer j = 0; j < width; j++) {
                mask sources = (lane_numbers() & -(lane_integer)width) + j;
                add_row(sums, x, x_stride, inside, weights + (int64_t)j * LANES, width * LANES,
                        is_grouped ? &sources : NULL, taps, stride);
            }
            x += tap_stride;
            weights += taps * width * LANES;
        }
        /* The next output row needs `stride` more input rows. */
        for (int row = 0; row < stride; row++, x += tap_stride) {
            UNROLL
            for (int i = 0; i < PIXELS * stride; i++)
                __builtin_prefetch(x + (i + taps - stride) * x_stride);
        }
        epilogue_head(&block->epilogue, (register_tile){strip->pixel, channel, PIXELS, 1, LANES},
                      sums);
        element *y = block->y + strip->pixel * y_stride + channel;
        UNROLL
        for (int i = 0; i < PIXELS; i++, y += y_stride)
            vec_store(y, sums[i]);
    }
}

/* The input channels under one vector of output channels, where those are not the same. */
typedef struct {
    int64_t first, count;
    mask group_starts; /* for each lane, the first channel of its group among them */
} input_lanes;

static input_lanes input_lanes_at(const conv_shape *shape, int64_t channel, int64_t lanes) {
    int64_t group = channel / shape->out_channels, place = channel % shape->out_channels;
    input_lanes inputs = {group * shape->in_channels};
    for (int64_t lane = 0, start = 0; lane < lanes; lane++) {
        inputs.group_starts[lane] = (lane_integer)start;
        inputs.count = start + shape->in_channels;
        place = place + 1 == shape->out_channels ? 0 : place + 1;
        start += place == 0 ? shape->in_channels : 0;
    }
    return inputs;
}

/* One tap of the general kernels, which take any window. The products come in the same order as in
 * the common ones, so the bits are the same. */
ALWAYS_INLINE void add_tap(vec sums[PIXELS], const struct depthwise_block *block, const element *x,
                           int64_t column, const element *weights, const input_lanes *inputs) {
    const window_axis *across = &block->shape.window.across;
    for (int64_t j = 0; j < (inputs ? block->shape.in_channels : 1); j++) {
        vec factor = vec_load(weights + j * LANES);
        UNROLL
        for (int i = 0; i < PIXELS; i++) {
            int64_t at = column + i * across->stride;
            if (!is_inside(at, across->size))
                continue;
            const element *from = x + at * block->x_stride;
            vec pixel = inputs ? vec_permute(vec_load_first(from, inputs->count),
                                             inputs->group_starts + (lane_integer)j)
                               : vec_load(from);
            sums[i] = vec_fma(factor, pixel, sums[i]);
        }
    }
}

ALWAYS_INLINE void run_general(const struct depthwise_block *block, const struct strip *strip,
                               bool permutes) {
    const conv_shape *shape = &block->shape;
    const window_axis *down = &shape->window.down, *across = &shape->window.across;
    int64_t lanes = smaller(all_channels(block), LANES), tap_size = shape->in_channels * LANES;
    for (int64_t vector = strip->vectors.first; vector < strip->vectors.last; vector++) {
        int64_t channel = depthwise_channel(vector, all_channels(block));
        input_lanes inputs =
            permutes ? input_lanes_at(shape, channel, lanes) : (input_lanes){channel};
        const element *x = strip->x + inputs.first;
        const element *weights = block->weight + (vector * down->kernel + strip->tap_rows.first) *
                                                     across->kernel * tap_size;
        vec sums[PIXELS];
        UNROLL
        for (int i = 0; i < PIXELS; i++)
            sums[i] = vec_splat(0);
        for (int64_t row = 0; row < length_of(strip->tap_rows); row++) {
            for (int64_t tap = 0; tap < across->kernel; tap++, weights += tap_size)
                add_tap(sums, block, x + row * down->dilation * block->x_row_stride,
                        strip->x_column + tap * across->dilation, weights,
                        permutes ? &inputs : NULL);
        }
        vec results[PIXELS];
        UNROLL
        for (int i = 0; i < PIXELS; i++)
            results[i] = sums[i];
        for (int64_t i = 0, pixel = strip->pixel; i < strip->pixels; i++, pixel++)
            vec_store_up_to(block->y + pixel * block->y_stride + channel,
                            epilogue_vector(&block->epilogue, pixel, channel, lanes, results[i]),
                            lanes);
    }
}

typedef void strip_kernel(const struct depthwise_block *block, const struct strip *strip);

#define DEFINE_KERNEL(name, body, ...)                                                 \
    static void name(const struct depthwise_block *block, const struct strip *strip) { \
        body(block, strip, __VA_ARGS__);                                               \
    }
DEFINE_KERNEL(kernel_3, run_unrolled, 3, 1, false)
DEFINE_KERNEL(kernel_5, run_unrolled, 5, 1, false)
DEFINE_KERNEL(kernel_7, run_unrolled, 7, 1, false)
DEFINE_KERNEL(kernel_3_stride_2, run_unrolled, 3, 2, false)
DEFINE_KERNEL(kernel_5_stride_2, run_unrolled, 5, 2, false)
DEFINE_KERNEL(kernel_3_grouped, run_unrolled, 3, 1, true)
DEFINE_KERNEL(kernel_3_grouped_stride_2, run_unrolled, 3, 2, true)
DEFINE_KERNEL(kernel_any_window, run_general, false)
DEFINE_KERNEL(kernel_any_groups, run_general, true)

/* The kernels that a block takes: `unrolled` may be NULL, and serves only strips that suit it. */
typedef struct {
    strip_kernel *unrolled, *general;
} strip_kernels;

static strip_kernels choose_kernels(const struct depthwise_block *block) {
    static strip_kernel *const unrolled[2][2][MAX_UNROLLED_TAPS + 1] = {
        {{[3] = kernel_3, [5] = kernel_5, [7] = kernel_7},
         {[3] = kernel_3_stride_2, [5] = kernel_5_stride_2}},
        {{[3] = kernel_3_grouped}, {[3] = kernel_3_grouped_stride_2}}};
    const conv_shape *shape = &block->shape;
    const window_axis *down = &shape->window.down, *across = &shape->window.across;
    bool is_grouped = shape->out_channels > 1, is_narrow = all_channels(block) < LANES;
    bool unrolls = !is_narrow && shape->in_channels == shape->out_channels &&
                   across->count >= PIXELS && across->dilation == 1 && across->stride <= 2 &&
                   across->kernel <= MAX_UNROLLED_TAPS && down->dilation <= down->size;
    return (strip_kernels){unrolls ? unrolled[is_grouped][across->stride - 1][across->kernel]
                                   : NULL,
                           is_grouped || is_narrow ? kernel_any_groups : kernel_any_window};
}

static bool has_little_padding(const window_axis *across, int64_t x_column) {
    int64_t end = x_column + (PIXELS - 1) * across->stride + across->kernel;
    return larger(-x_column, end - across->size) <= across->kernel / 2;
}

/* Computes one row of some columns. The last strip overlaps the one before it. */
static void run_row(const struct depthwise_block *block, strip_kernels kernels, int64_t row,
                    range channels, range columns) {
    const window_axis *down = &block->shape.window.down, *across = &block->shape.window.across;
    struct strip strip = {.pixels = smaller(length_of(columns), PIXELS),
                          .vectors = {channels.first / LANES, divide_up(channels.last, LANES)},
                          .tap_rows = window_taps(down, row),
                          .x = block->x};
    if (length_of(strip.tap_rows) > 0)
        strip.x += window_index(down, row, strip.tap_rows.first) * block->x_row_stride;
    for (int64_t next = columns.first; next < columns.last; next += PIXELS) {
        int64_t column = smaller(next, columns.last - strip.pixels);
        strip.pixel = row * block->y_row_pixels + column;
        strip.x_column = window_index(across, column, 0);
        bool unrolls = kernels.unrolled && has_little_padding(across, strip.x_column);
        (unrolls ? kernels.unrolled : kernels.general)(block, &strip);
    }
    if (block->epilogue.args->has_tail) {
        int64_t pixel = row * block->y_row_pixels + columns.first;
        struct epilogue placed = epilogue_at(block->epilogue, pixel, channels.first);
        epilogue_tail(&placed, block->y + pixel * block->y_stride + channels.first, block->y_stride,
                      length_of(columns), length_of(channels));
    }
}

/* Goes down as many channels and columns at a time as let a row find in L1 the input rows that it
 * shares with the row above. */
void depthwise_block(const struct depthwise_block *block) {
    const window_axis *down = &block->shape.window.down, *across = &block->shape.window.across;
    strip_kernels kernels = choose_kernels(block);
    int64_t strip_inputs =
        down->kernel * (PIXELS * smaller(across->stride, across->kernel) + across->kernel);
    int64_t max_vectors = larger(L1_BYTES / VECTOR_BYTES / strip_inputs, MIN_VECTORS);
    int64_t vectors = even_block_size(divide_up(length_of(block->channels), LANES), max_vectors);
    int64_t width = max_vectors / vectors * PIXELS;
    for (range channels = {0, block->channels.first}; channels.last < block->channels.last;) {
        channels = next_block(channels, vectors * LANES, block->channels);
        if (block->channels.last - channels.last < LANES)
            channels.last = block->channels.last;
        for (range columns = {0, 0}; columns.last < across->count;) {
            columns = next_block(columns, width, (range){0, across->count});
            if (across->count - columns.last < PIXELS)
                columns.last = across->count;
            for (int64_t row = 0; row < down->count; row++)
                run_row(block, kernels, row, channels, columns);
        }
    }
}
