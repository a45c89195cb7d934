#include "kernels/conv/nhwc/depthwise_block.h"
#include "kernels/simd/shuffle.h"

enum {
    PIXELS = DEPTHWISE_PIXELS,
    MAX_UNROLLED_TAPS = 7,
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
 * `taps` and `stride` are constants, and only taps / 2 columns at either end may be padding. */
ALWAYS_INLINE void add_row(vec sums[PIXELS], const element *x, int64_t x_stride, range inside,
                           const element *weights, int taps, int stride) {
    const int span = (PIXELS - 1) * stride + taps;
    vec factors[MAX_UNROLLED_TAPS];
    UNROLL
    for (int64_t tap = 0; tap < taps; tap++)
        factors[tap] = vec_load(weights + tap * LANES);
    UNROLL
    for (int column = 0; column < span; column++, x += x_stride) {
        if ((column < taps / 2 && column < inside.first) ||
            (column >= span - taps / 2 && column >= inside.last))
            continue;
        vec pixel = vec_load(x);
        UNROLL
        for (int i = 0; i < PIXELS; i++) {
            int tap = column - i * stride;
            if (tap >= 0 && tap < taps)
                sums[i] = vec_fma(factors[tap], pixel, sums[i]);
        }
    }
}

ALWAYS_INLINE void run_unrolled(const struct depthwise_block *block, const struct strip *strip,
                                int taps, int stride) {
    const window *fitted = &block->shape.window;
    range inside = {-strip->x_column, fitted->across.size - strip->x_column};
    int64_t x_stride = block->x_stride, y_stride = block->y_stride, channels = all_channels(block);
    int64_t tap_stride = fitted->down.dilation * block->x_row_stride;
    for (int64_t vector = strip->vectors.first; vector < strip->vectors.last; vector++) {
        int64_t channel = depthwise_channel(vector, channels);
        const element *x = strip->x + strip->x_column * x_stride + channel;
        const element *weights =
            block->weight + (vector * fitted->down.kernel + strip->tap_rows.first) * taps * LANES;
        vec sums[PIXELS];
        UNROLL
        for (int i = 0; i < PIXELS; i++)
            sums[i] = vec_splat(0);
        for (int64_t rows = length_of(strip->tap_rows); rows > 0; rows--) {
            add_row(sums, x, x_stride, inside, weights, taps, stride);
            x += tap_stride;
            weights += (int64_t)taps * LANES;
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
DEFINE_KERNEL(kernel_3, run_unrolled, 3, 1)
DEFINE_KERNEL(kernel_5, run_unrolled, 5, 1)
DEFINE_KERNEL(kernel_7, run_unrolled, 7, 1)
DEFINE_KERNEL(kernel_3_stride_2, run_unrolled, 3, 2)
DEFINE_KERNEL(kernel_5_stride_2, run_unrolled, 5, 2)
DEFINE_KERNEL(kernel_any_window, run_general, false)
DEFINE_KERNEL(kernel_any_groups, run_general, true)

static strip_kernel *choose_kernel(const struct depthwise_block *block, const struct strip *strip) {
    static strip_kernel *const unrolled[2][MAX_UNROLLED_TAPS + 1] = {
        {[3] = kernel_3, [5] = kernel_5, [7] = kernel_7},
        {[3] = kernel_3_stride_2, [5] = kernel_5_stride_2}};
    const window_axis *across = &block->shape.window.across;
    if (block->shape.out_channels > 1 || all_channels(block) < LANES)
        return kernel_any_groups;
    if (strip->pixels < PIXELS || across->dilation > 1 || across->stride > 2 ||
        across->kernel > MAX_UNROLLED_TAPS)
        return kernel_any_window;
    int64_t end = strip->x_column + (PIXELS - 1) * across->stride + across->kernel;
    int64_t padding = larger(-strip->x_column, end - across->size);
    strip_kernel *kernel = unrolled[across->stride - 1][across->kernel];
    return kernel && padding <= across->kernel / 2 ? kernel : kernel_any_window;
}

/* Goes down the block, so that each row finds in L1 the input rows that it shares with the last. */
static void run_column(const struct depthwise_block *block, range channels, range columns) {
    const window_axis *down = &block->shape.window.down;
    struct strip strip = {.pixels = length_of(columns),
                          .vectors = {channels.first / LANES, divide_up(channels.last, LANES)},
                          .x_column = window_index(&block->shape.window.across, columns.first, 0)};
    strip_kernel *kernel = choose_kernel(block, &strip);
    for (int64_t row = 0; row < down->count; row++) {
        strip.pixel = row * block->y_row_pixels + columns.first;
        strip.tap_rows = window_taps(down, row);
        int64_t x_row =
            length_of(strip.tap_rows) > 0 ? window_index(down, row, strip.tap_rows.first) : 0;
        strip.x = block->x + x_row * block->x_row_stride;
        kernel(block, &strip);
        if (block->epilogue.args->has_tail) {
            struct epilogue placed = epilogue_at(block->epilogue, strip.pixel, channels.first);
            epilogue_tail(&placed, block->y + strip.pixel * block->y_stride + channels.first,
                          block->y_stride, strip.pixels, length_of(channels));
        }
    }
}

void depthwise_block(const struct depthwise_block *block) {
    const window_axis *down = &block->shape.window.down, *across = &block->shape.window.across;
    int64_t span = (PIXELS - 1) * smaller(across->stride, across->kernel) + 2 * across->kernel;
    int64_t max_vectors = larger(L1_BYTES / VECTOR_BYTES / (down->kernel * span), 4);
    int64_t size =
        even_block_size(divide_up(length_of(block->channels), LANES), max_vectors) * LANES;
    for (range channels = {0, block->channels.first}; channels.last < block->channels.last;) {
        channels = next_block(channels, size, block->channels);
        if (block->channels.last - channels.last < LANES)
            channels.last = block->channels.last;
        /* The last strip overlaps the one before it. */
        for (int64_t column = 0; column < across->count; column += PIXELS) {
            int64_t last = smaller(column + PIXELS, across->count);
            run_column(block, channels, (range){larger(last - PIXELS, 0), last});
        }
    }
}
