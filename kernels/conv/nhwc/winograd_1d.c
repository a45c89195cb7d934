/* Winograd's convolution along rows, for a window of one row with any length and dilation.
 *
 * The taps are cut into sections of three, each a F(4, 3). Their products are added before the
 * output transform, so at each point there is one GEMM, whose K is the channels of all sections. A
 * tile is four outputs that lie a dilation apart.
 *
 * The tiles and filters that winograd_checks.h rejects take the indirect algorithm. */
#include "kernels/conv/nhwc/algorithms.h"
#include "kernels/conv/winograd.h"

enum {
    TILE = LONG_TILE,
    MAX_DILATION = 1 << 16, /* and of padding, so that no offset overflows */
    FILTER_ROWS = 32,       /* of each section, in an item of the filters' transform */
    CACHED_BYTES = 384 << 10,
};

/* Of K. */
static int64_t section_rows(const conv_shape *shape) {
    return round_up(shape->in_channels, LANES);
}

/* A last section of fewer than three taps is 0 at the last point, and is left out there. */
static int64_t k_at(const conv_shape *shape, int64_t point) {
    int64_t taps = shape->window.across.kernel;
    return (point + 1 < POINTS ? divide_up(taps, SHORT_TAPS) : taps / SHORT_TAPS) *
           section_rows(shape);
}

/* The transformed filters are a packed matrix for each point. */
static int64_t point_offset(const conv_shape *shape, int64_t point) {
    return point * packed_b_elements(k_at(shape, 0), shape->out_channels);
}

/* An item of their transform is some channels of a panel. A flag for each item follows the
 * matrices, and says whether its weights look trained. */
static int64_t transform_items(const conv_shape *shape) {
    return divide_up(shape->out_channels, NR) * divide_up(shape->in_channels, FILTER_ROWS);
}

static bool *trained_flags(const conv_shape *shape, const struct work *work) {
    return (bool *)((element *)work->packed + point_offset(shape, POINTS));
}

static bool transform_panel(const struct nhwc_conv *conv, const struct work *work, int64_t filter,
                            range rows) {
    const conv_shape *shape = &conv->shape;
    const int64_t width = panel_width(shape, filter), size = length_of(rows) * width;
    const range channels = overlap_of(rows, (range){0, shape->in_channels});
    weight_statistics statistics[NR_VECTORS] = {0};
    element *taps = work->scratch;
    element *to = (element *)work->packed + filter * k_at(shape, 0) + rows.first * width;
    for (int64_t first = 0; first < conv->weights.taps; first += SHORT_TAPS) {
        memset(taps, 0, (size_t)(SHORT_TAPS * size) * ELEMENT_BYTES);
        for (int64_t i = 0; i < smaller(conv->weights.taps - first, SHORT_TAPS); i++)
            unpack_weights(&conv->weights, taps + i * size, work->inputs[INPUT_WEIGHT], filter,
                           first + i, channels);
        for (int64_t at = 0; at < size; at += LANES) {
            vec v[POINTS];
            load_points(v, taps + at, size, SHORT_TAPS);
            for (int i = 0; i < SHORT_TAPS; i++)
                add_weights(&statistics[at % width / LANES], v[i]);
            evaluate(v, SHORT_TAPS, POINTS);
            normalise(v, POINTS);
            store_points(to + at, point_offset(shape, 1), v, POINTS);
        }
        to += section_rows(shape) * width;
    }
    return look_trained(statistics, width / LANES, length_of(channels) * conv->weights.taps);
}

/* The channels are cut evenly, since a few would say little about a filter. */
static void run_filter_transform(const void *state, const struct work *work) {
    const struct nhwc_conv *conv = state;
    const int64_t channels = conv->shape.in_channels, blocks = divide_up(channels, FILTER_ROWS);
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t block = item % blocks;
        range rows = {block * channels / blocks, block + 1 < blocks
                                                     ? (block + 1) * channels / blocks
                                                     : section_rows(&conv->shape)};
        trained_flags(&conv->shape, work)[item] =
            transform_panel(conv, work, item / blocks * NR, rows);
    }
}

/* A row falls into spans of TILE dilations, and each span has a tile for each of its first pixels.
 */
static int64_t tiles_in_row(const window_axis *across) {
    return divide_up(across->count, TILE * across->dilation) * across->dilation;
}

struct tile_place {
    int64_t row;     /* the offset of its row in the input */
    int64_t column;  /* of its first output */
    int64_t pixel;   /* that output's number */
    int64_t outputs; /* that are within the row */
};

static void place_tiles(const struct nhwc_conv *conv, const struct nhwc_item *item,
                        struct tile_place *places) {
    const window_axis *across = &conv->shape.window.across;
    const int64_t dilation = across->dilation, height = conv->shape.window.down.count;
    for (range rest = item->box.columns; rest.first < rest.last;) {
        int64_t row = rest.first / tiles_in_row(across), tile = rest.first % tiles_in_row(across);
        int64_t within = tile % dilation, column = (tile - within) * TILE + within;
        int64_t offset =
            row / height * conv->x_strides.images + row % height * conv->x_strides.rows;
        for (int64_t end = smaller(rest.first + tiles_in_row(across) - tile, rest.last);
             rest.first < end; rest.first++) {
            int64_t left = across->count - column;
            *places++ = (struct tile_place){
                offset, column, row * across->count + column,
                left > (TILE - 1) * dilation ? TILE : larger(divide_up(left, dilation), 0)};
            within = within + 1 < dilation ? within + 1 : 0;
            column += within ? 1 : (TILE - 1) * dilation + 1;
        }
    }
}

/* Transforms the inputs of one tile for some rows of K, and returns the sum of their squares. */
static vec transform_tile(const struct nhwc_conv *conv, const element *input,
                          const struct tile_place *place, range k, element *to,
                          int64_t point_stride) {
    const window_axis *across = &conv->shape.window.across;
    const int64_t rows = section_rows(&conv->shape), channels = conv->shape.in_channels;
    const int64_t dilation = across->dilation, stride = dilation * conv->x_strides.columns;
    int64_t section = k.first > 0 ? k.first / rows : 0, channel = k.first - section * rows;
    vec squares = {0};
    for (int64_t left = length_of(k); left > 0; section++, channel = 0) {
        int64_t column = window_index(across, place->column, section * SHORT_TAPS);
        const element *x = input + place->row + column * conv->x_strides.columns;
        bool is_interior = column >= 0 && column + (POINTS - 1) * dilation < across->size;
        for (; channel < rows && left > 0; channel += LANES, left -= LANES, to += LANES) {
            vec v[POINTS];
            if (is_interior && channel + LANES <= channels) {
                load_points(v, x + channel, stride, POINTS);
            } else {
                UNROLL
                for (int64_t i = 0; i < POINTS; i++)
                    v[i] = is_inside(column + i * dilation, across->size)
                               ? vec_load_up_to(x + i * stride + channel, channels - channel)
                               : vec_splat(0);
            }
            squares += sum_of_squares(v, POINTS);
            transform_input(v, POINTS);
            store_points(to, point_stride, v, POINTS);
        }
    }
    return squares;
}

/* The filters' matrix that follows that of a point. */
static matrix next_filters(const conv_shape *shape, const struct nhwc_item *item, range k,
                           int64_t point) {
    const range filters = item->box.channels;
    const int64_t rows = k_at(shape, 0), width = panel_width(shape, filters.first);
    const element *next =
        (const element *)item->work->packed + point_offset(shape, (point + 1) % POINTS);
    return (matrix){next + filters.first * rows +
                        (point + 1 < POINTS ? k.first : k.last % rows) * width,
                    divide_up(length_of(filters), NR), length_of(k) * width, rows * NR, 1};
}

/* Pixels without gaps between them are one row, which is prefetched at a steadier pace. */
static matrix pixels_at(const element *first, int64_t count, int64_t channels, int64_t stride) {
    return stride == channels ? (matrix){first, 1, count * channels}
                              : (matrix){first, count, channels, stride};
}

/* For each point, half of one of these: the next item's input, and this one's result and residual.
 */
static matrix next_pixels(const struct nhwc_conv *conv, const struct nhwc_item *item,
                          const struct tile_place *first, int64_t point) {
    const window_axis *across = &conv->shape.window.across;
    const int64_t half = length_of(item->box.columns) * TILE / 2, skipped = point % 2 * half;
    if (point < 2) {
        int64_t column =
            window_index(across, first->column + 2 * half + skipped, across->kernel - 1);
        return pixels_at(item->x + first->row + column * conv->x_strides.columns, half,
                         conv->shape.in_channels, conv->x_strides.columns);
    }
    const element *data = point < 4 ? item->y : item->epilogue.residual;
    int64_t stride = point < 4 ? item->y_stride : item->epilogue.residual_stride;
    return data ? pixels_at(data + (first->pixel + skipped) * stride + item->box.channels.first,
                            half, length_of(item->box.channels), stride)
                : (matrix){0};
}

/* Adds the products of some rows of K to the sums. Meanwhile it prefetches the filters, or the
 * pixels if those stay in cache. */
static void multiply_points(const struct nhwc_conv *conv, const struct nhwc_item *item,
                            const struct tile_place *first, range k, tile_matrices inputs,
                            tile_matrices sums) {
    const conv_shape *shape = &conv->shape;
    const range filters = item->box.channels;
    const bool streams = point_offset(shape, POINTS) * ELEMENT_BYTES > CACHED_BYTES;
    for (int64_t point = 0; point < POINTS; point++) {
        int64_t count = length_of(overlap_of(k, (range){0, k_at(shape, point)}));
        const element *packed = (const element *)item->work->packed + point_offset(shape, point);
        if (count > 0 || k.first == 0)
            gemm(&(struct gemm){
                length_of(item->box.columns),
                length_of(filters),
                count,
                {inputs.data + point * inputs.point_stride, inputs.tile_stride, 1},
                .b = packed_b(packed, k_at(shape, 0), shape->out_channels, k.first, filters.first),
                .c = sums.data + point * sums.point_stride,
                .c_stride = sums.tile_stride,
                .accumulate = k.first > 0,
                .prefetch = count == 0 ? (matrix){0}
                            : streams  ? next_filters(shape, item, k, point)
                                       : next_pixels(conv, item, first, point)});
    }
}

static void store_tile_outputs(const struct nhwc_conv *conv, const struct nhwc_item *item,
                               const struct tile_place *place, const element *sums,
                               int64_t point_stride) {
    const int64_t dilation = conv->shape.window.across.dilation, stride = dilation * item->y_stride;
    const range filters = item->box.channels;
    struct epilogue epilogue = epilogue_at(item->epilogue, place->pixel, filters.first);
    element *y = item->y + place->pixel * item->y_stride + filters.first;
    epilogue.residual_stride *= dilation;
    for (int64_t j = 0; j < length_of(filters); j += LANES) {
        int64_t lanes = smaller(length_of(filters) - j, LANES);
        vec v[POINTS], outputs[TILE];
        load_points(v, sums + j, point_stride, POINTS);
        transform_output(v, TILE, POINTS);
        if (place->outputs == TILE && lanes == LANES) {
            epilogue_head(&epilogue, (register_tile){0, j, TILE, 1, LANES}, v);
            store_points(y + j, stride, v, TILE);
            continue;
        }
        store_points((element *)outputs, LANES, v, TILE);
        for (int64_t i = 0; i < place->outputs; i++)
            vec_store_up_to(y + i * stride + j, epilogue_vector(&epilogue, i, j, lanes, outputs[i]),
                            lanes);
    }
}

/* Calls `visit` with the item, cut to each run of consecutive outputs of some of its tiles. */
static void for_each_run(const struct nhwc_conv *conv, const struct nhwc_item *item,
                         const struct tile_place *places, tile_set tiles, nhwc_function *visit) {
    const int64_t dilation = conv->shape.window.across.dilation;
    struct nhwc_item part = *item;
    part.box.columns = (range){0, 0};
    while (tiles) {
        const int64_t first = __builtin_ctzll(tiles), most = first + first_tiles_in_a_row(tiles);
        int64_t last = first + 1;
        while (last < most && places[last].column == places[last - 1].column + 1)
            last++;
        tiles &= ~all_tiles(last);
        for (int64_t i = 0; i < places[first].outputs; i++) {
            int64_t pixel = places[first].pixel + i * dilation;
            int64_t left = conv->shape.window.across.count - places[first].column - i * dilation;
            if (pixel != part.box.columns.last && length_of(part.box.columns) > 0)
                visit(conv, &part);
            part.box.columns.first =
                pixel != part.box.columns.last ? pixel : part.box.columns.first;
            part.box.columns.last = pixel + smaller(last - first, left);
        }
    }
    if (length_of(part.box.columns) > 0)
        visit(conv, &part);
}

static void apply_tail(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    (void)conv;
    range pixels = item->box.columns, filters = item->box.channels;
    struct epilogue placed = epilogue_at(item->epilogue, pixels.first, filters.first);
    epilogue_tail(&placed, item->y + pixels.first * item->y_stride + filters.first, item->y_stride,
                  length_of(pixels), length_of(filters));
}

/* Returns the tiles that must be computed directly. */
static tile_set run_tiles(const struct nhwc_conv *conv, const struct nhwc_item *item,
                          const struct tile_place *places) {
    const int64_t count = length_of(item->box.columns), rows = k_at(&conv->shape, 0);
    const int64_t block = even_block_size(rows / LANES, KC / LANES) * LANES;
    tile_matrices sums = matrices_at(item->work->scratch, count, length_of(item->box.channels));
    tile_matrices inputs = matrices_at(sums.data + POINTS * sums.point_stride, count, block);
    tile_set rejected = 0;
    for (range k = {0, 0}; k.last < rows;) {
        k = next_block(k, block, (range){0, rows});
        for (int64_t i = 0; i < count; i++) {
            vec squares = transform_tile(conv, item->x, &places[i], k,
                                         inputs.data + i * inputs.tile_stride, inputs.point_stride);
            rejected |= (tile_set)!are_moderate(squares) << i;
        }
        multiply_points(conv, item, places, k, inputs, sums);
    }
    for (int64_t i = 0; i < count; i++) {
        if (places[i].outputs > 0)
            store_tile_outputs(conv, item, &places[i], sums.data + i * sums.tile_stride,
                               sums.point_stride);
    }
    if (conv->epilogue->has_tail)
        for_each_run(conv, item, places, all_tiles(count), apply_tail);
    return rejected;
}

static void run_winograd_1d(const struct nhwc_conv *conv, const struct nhwc_item *item) {
    struct tile_place places[MAX_TILES] = {0};
    place_tiles(conv, item, places);
    bool is_trained = !memchr(trained_flags(&conv->shape, item->work), false,
                              (size_t)transform_items(&conv->shape));
    for_each_run(conv, item, places,
                 is_trained ? run_tiles(conv, item, places)
                            : all_tiles(length_of(item->box.columns)),
                 run_indirect);
}

static double winograd_1d_ns(const void *state, const extents *size, int64_t unused) {
    (void)unused;
    const conv_shape *shape = &((const struct nhwc_conv *)state)->shape;
    const double vector_ns = 3; /* to transform one vector of a tile */
    int64_t k = (POINTS - 1) * k_at(shape, 0) + k_at(shape, POINTS - 1);
    int64_t vectors = divide_up(k_at(shape, 0) + size->channels, LANES);
    return cold_gemm_ns(&float_kernel, size->columns, size->channels, k) +
           (double)(size->columns * vectors) * vector_ns + ITEM_SETUP_NS;
}

bool plan_winograd_1d(struct nhwc_conv *conv, op_plan *plan) {
    const conv_shape *shape = &conv->shape;
    const window_axis *across = &shape->window.across;
    if (shape->groups > 1 || !is_identity(&shape->window.down) || across->stride > 1 ||
        across->kernel < 2 || shape->in_channels < LANES ||
        larger(across->dilation, larger(across->before, across->after)) > MAX_DILATION)
        return false;
    int64_t rows = (plan->batch_invariant ? 1 : shape->images) * shape->window.down.count;
    extents grid = {{1, 1, shape->out_channels, 1, rows * tiles_in_row(across)}};
    if (winograd_1d_ns(conv, &grid, 1) >
        0.9 * cold_gemm_ns(&conv->weights.kernel, rows * across->count, shape->out_channels,
                           filter_size(shape)))
        return false;
    grid.columns = shape->images * shape->window.down.count * tiles_in_row(across);
    take_nhwc_input(conv, plan);
    plan->packed.source = conv->weight;
    /* With the weight's size, these determine its layout. */
    plan->packed.key =
        packed_key(PACKED_WINOGRAD_1D,
                   (uint64_t)(across->kernel * (MAX_NHWC_FILTER_SIZE + 1) + shape->in_channels));
    plan->packed.bytes = point_offset(shape, POINTS) * ELEMENT_BYTES + transform_items(shape);
    plan_phase(plan, run_filter_transform, transform_items(shape),
               (double)(across->kernel * FILTER_ROWS * NR_VECTORS) * 4);
    plan_nhwc_items(
        conv, plan, run_winograd_1d,
        (partition_spec){
            grid, .max = {.channels = NC, .columns = MAX_TILES},
            .align = {.channels = NR, .columns = row_alignment(grid.columns, shape->out_channels)},
            .cost = winograd_1d_ns});
    return true;
}
