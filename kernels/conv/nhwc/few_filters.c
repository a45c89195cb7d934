/* Convolution with a few filters, as the last layer of a voice or of a mask has. A GEMM would leave
 * most lanes idle, so vectors run along the input's channels, and each output is a dot product. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/reduce/vectors.h"

enum { MAX_FILTERS = LANES / 4, MAX_K = 4096, MAX_TAPS = 64, BLOCK_PIXELS = 256 };

/* For each filter. With a shorter K, summing the lanes takes longer than a GEMM. */
enum { MIN_K_EACH = 2 * LANES };

struct scratch {
    vec filters[MAX_FILTERS * MAX_K / LANES]; /* [filter][tap][channel], padded to whole vectors */
    element zeros[MAX_K], panel[MAX_K * LANES];
    const element *table[MAX_TAPS][BLOCK_PIXELS];
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "the filters fit");

static int64_t tap_vectors(const conv_shape *shape) {
    return divide_up(shape->in_channels, LANES);
}

static void unpack_filters(const struct nhwc_conv *conv, const element *packed,
                           struct scratch *to) {
    const int64_t channels = conv->shape.in_channels, vectors = tap_vectors(&conv->shape);
    memset(to->zeros, 0, (size_t)channels * ELEMENT_BYTES);
    memset(to->panel, 0, (size_t)(vectors * LANES) * VECTOR_BYTES);
    for (int64_t tap = 0; tap < conv->weights.taps; tap++) {
        unpack_weights(&conv->weights, to->panel, packed, 0, tap, (range){0, channels});
        for (int64_t filter = 0; filter < conv->shape.out_channels; filter++) {
            for (int64_t j = 0; j < vectors; j++)
                to->filters[(filter * conv->weights.taps + tap) * vectors + j] =
                    vec_load_strided(to->panel + j * LANES * LANES + filter, LANES);
        }
    }
}

/* One filter's outputs for a vector of pixels, from number `first` of the table on. */
static vec multiply_pixels(const struct nhwc_conv *conv, const struct scratch *scratch,
                           const vec *filter, int64_t first) {
    const int64_t channels = conv->shape.in_channels;
    vec sums[LANES] = {0};
    for (int64_t tap = 0; tap < conv->weights.taps; tap++) {
        const element *const *pixels = scratch->table[tap] + first;
        for (int64_t c = 0; c < channels; c += LANES, filter++) {
            int64_t lanes = smaller(channels - c, LANES);
            UNROLL
            for (int i = 0; i < LANES; i++)
                sums[i] = vec_fma(vec_load_up_to(pixels[i] + c, lanes), *filter, sums[i]);
        }
    }
    return vec_reduce_each(sums, LANES, vec_plus);
}

static void run_block(const struct nhwc_conv *conv, const struct nhwc_item *item, range pixels) {
    struct scratch *scratch = item->work->scratch;
    const int64_t count = length_of(pixels), taps = conv->weights.taps, stride = item->y_stride;
    element *y = item->y + pixels.first * stride;
    for (int64_t tap = 0; tap < taps; tap++) {
        point_tap(conv, scratch->table[tap], item->x, scratch->zeros, tap, pixels);
        for (int64_t i = count; i % LANES; i++)
            scratch->table[tap][i] = scratch->zeros;
    }
    for (int64_t first = 0; first < count; first += LANES) {
        for (int64_t filter = 0; filter < conv->shape.out_channels; filter++) {
            const vec *weights = scratch->filters + filter * taps * tap_vectors(&conv->shape);
            vec outputs = multiply_pixels(conv, scratch, weights, first);
            for (int64_t i = 0; i < smaller(count - first, LANES); i++)
                y[(first + i) * stride + filter] = outputs[i];
        }
    }
    /* The pixels of a single channel fill vectors better as one row. */
    struct epilogue epilogue = epilogue_at(item->epilogue, pixels.first, 0);
    epilogue.per_row = stride == 1 && (!epilogue.residual || epilogue.residual_stride == 1);
    epilogue_apply(&epilogue, y, stride, epilogue.per_row ? 1 : count,
                   epilogue.per_row ? count : conv->shape.out_channels);
}

static void run_few_filters(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    unpack_filters(conv, item->weight, item->work->scratch);
    for (range pixels = {0, item->box.columns.first}; pixels.last < item->box.columns.last;) {
        pixels = next_block(pixels, BLOCK_PIXELS, item->box.columns);
        run_block(conv, item, pixels);
    }
}

static double few_filters_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const struct nhwc_conv *conv = state;
    double taps = (double)conv->weights.taps;
    double vectors = taps * (double)(tap_vectors(&conv->shape) * conv->shape.out_channels);
    return (double)size->columns * (3 + taps / 2 + vectors / 4) +
           2 * (double)filter_size(&conv->shape) + ITEM_SETUP_NS;
}

bool plan_few_filters(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    if (shape->groups > 1 || shape->out_channels > MAX_FILTERS || shape->in_channels < LANES ||
        filter_size(shape) < MIN_K_EACH * shape->out_channels || conv->weights.taps > MAX_TAPS ||
        conv->weights.taps * tap_vectors(shape) > MAX_K / LANES ||
        window_position_count(&shape->window) < BLOCK_PIXELS)
        return false;
    take_nhwc_input(conv, plan);
    plan_nhwc_items(conv, plan, run_few_filters,
                    (partition_spec){.shape = {{1, 1, 1, 1, output_pixels(shape)}},
                                     .align = {.columns = LANES},
                                     .cost = few_filters_ns});
    return true;
}
