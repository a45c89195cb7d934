#include "kernels/conv/nhwc/winograd_tiles.h"

enum { MAX_POINTS = 9, MAX_TILE = 4, TILES_AHEAD = 3 };

/* The two transforms along one axis, in place. */

ALWAYS_INLINE void input_axis(struct winograd_variant variant, vec v[MAX_POINTS]) {
    if (variant.stride == 1) {
        transform_input(v, variant.points);
        return;
    }
    vec evens[POINTS] = {v[0], v[2], v[4], v[6], v[8]}, odds[] = {v[1], v[3], v[5], v[7]};
    transform_input(evens, POINTS);
    UNROLL
    for (int i = 0; i < MAX_POINTS; i++)
        v[i] = i < EVEN_POINTS ? evens[i] : odds[i - EVEN_POINTS];
}

ALWAYS_INLINE void output_axis(struct winograd_variant variant, vec v[MAX_POINTS]) {
    if (variant.stride == 1) {
        transform_output(v, variant.tile, variant.points);
        return;
    }
    /* The last odd product takes the place of the point at infinity, which only that output has. */
    vec odds[] = {v[5], v[6], v[7]};
    v[5] = v[8];
    transform_output(v, MAX_TILE, POINTS);
    UNROLL
    for (int i = 0; i < MAX_TILE - 1; i++)
        v[i] += odds[i];
}

/* One vector of one tile's inputs. */
typedef struct {
    const element *data; /* its first pixel, which may be in the padding */
    int64_t row_stride, pixel_stride;
    range rows, columns; /* those that are not in the padding, and perhaps more beyond the tile */
    int64_t lanes;
} input_tile;

/* Returns the sum of the inputs' squares. */
ALWAYS_INLINE vec transform_input_tile(struct winograd_variant variant, element *to,
                                       int64_t point_stride, const input_tile *from,
                                       bool is_whole) {
    vec half[MAX_POINTS][MAX_POINTS], v[MAX_POINTS], squares = {0};
    const element *row = from->data;
    const int64_t step = (int64_t)variant.tile * variant.stride;
    for (int64_t i = 0; i < variant.points; i++, row += from->row_stride) {
        range inside = i >= from->rows.first && i < from->rows.last ? from->columns : (range){0, 0};
        UNROLL
        for (int64_t j = 0; j < variant.points; j++) {
            const element *pixel = row + j * from->pixel_stride;
            if (is_whole && i >= variant.points - step && j >= variant.points - step)
                __builtin_prefetch(pixel + TILES_AHEAD * step * from->pixel_stride, 0, 2);
            v[j] = is_whole                               ? vec_load(pixel)
                   : j >= inside.first && j < inside.last ? vec_load_up_to(pixel, from->lanes)
                                                          : vec_splat(0);
            PIN(v[j]);
        }
        squares += sum_of_squares(v, variant.points);
        input_axis(variant, v);
        store_points((element *)&half[0][i], (int64_t)MAX_POINTS * LANES, v, variant.points);
    }
    for (int64_t j = 0; j < variant.points; j++, to += point_stride) {
        load_points(v, (element *)half[j], LANES, variant.points);
        input_axis(variant, v);
        store_points(to, variant.points * point_stride, v, variant.points);
    }
    return squares;
}

ALWAYS_INLINE void transform_input_run(struct winograd_variant variant,
                                       const struct nhwc_conv *conv, tile_matrices to,
                                       const element *x, tile_run run, tile_set *rejected) {
    const window_axis *down = &conv->shape.window.down, *across = &conv->shape.window.across;
    int64_t row = window_index(down, run.row, 0), column = window_index(across, run.column, 0);
    int64_t channels = conv->shape.in_channels;
    input_tile tile = {
        NULL, conv->x_strides.rows, conv->x_strides.columns, {-row, down->size - row}};
    x += run.image * conv->x_strides.images + row * tile.row_stride;
    for (int64_t i = 0; i < run.count; i++, to.data += to.tile_stride) {
        tile.columns = (range){-column, across->size - column};
        bool is_interior = row >= 0 && column >= 0 && tile.rows.last >= variant.points &&
                           tile.columns.last >= variant.points;
        vec squares = {0};
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            tile.data = x + column * tile.pixel_stride + channel;
            tile.lanes = channels - channel;
            if (is_interior && tile.lanes >= LANES)
                squares +=
                    transform_input_tile(variant, to.data + channel, to.point_stride, &tile, true);
            else
                squares +=
                    transform_input_tile(variant, to.data + channel, to.point_stride, &tile, false);
        }
        *rejected |= (tile_set)!are_moderate(squares) << i;
        column += (int64_t)variant.tile * variant.stride;
    }
}

tile_set transform_inputs(const struct nhwc_conv *conv, tile_matrices to, const element *x,
                          range tiles) {
    tile_set rejected = 0;
    for (range rest = tiles; length_of(rest) > 0;) {
        tile_run run = first_run(conv, rest);
        tile_set in_run = 0;
        WITH_VARIANT(conv->variant, transform_input_run, conv, to, x, run, &in_run)
        rejected |= in_run << (rest.first - tiles.first);
        to.data += run.count * to.tile_stride;
        rest.first += run.count;
    }
    return rejected;
}

/* One vector of one tile's outputs. */
typedef struct {
    int64_t pixel, channel;
    pair size; /* of the part that is in the image */
    int64_t lanes;
} output_tile;

ALWAYS_INLINE void transform_output_tile(struct winograd_variant variant,
                                         const struct nhwc_item *item, int64_t width,
                                         const element *from, int64_t point_stride,
                                         output_tile to) {
    vec half[MAX_TILE][MAX_POINTS], v[MAX_POINTS];
    for (int64_t j = 0; j < variant.points; j++, from += point_stride) {
        load_points(v, from, variant.points * point_stride, variant.points);
        output_axis(variant, v);
        store_points((element *)&half[0][j], (int64_t)MAX_POINTS * LANES, v, variant.tile);
    }
    int64_t stride = item->y_stride;
    for (int64_t i = 0; i < to.size.height; i++, to.pixel += width) {
        element *y = item->y + to.pixel * stride + to.channel;
        load_points(v, (element *)half[i], LANES, variant.points);
        output_axis(variant, v);
        if (to.size.width == variant.tile && to.lanes == LANES) {
            epilogue_head(&item->epilogue,
                          (register_tile){to.pixel, to.channel, variant.tile, 1, LANES}, v);
            store_points(y, stride, v, variant.tile);
            UNROLL
            for (int64_t j = 0; j < variant.tile; j++)
                __builtin_prefetch(y + ((int64_t)TILES_AHEAD * variant.tile + j) * stride, 1);
            continue;
        }
        store_points((element *)half[i], LANES, v, variant.tile);
        for (int64_t j = 0; j < to.size.width; j++)
            vec_store_up_to(
                y + j * stride,
                epilogue_vector(&item->epilogue, to.pixel + j, to.channel, to.lanes, half[i][j]),
                to.lanes);
    }
}

ALWAYS_INLINE void transform_output_run(struct winograd_variant variant,
                                        const struct nhwc_conv *conv, const struct nhwc_item *item,
                                        tile_matrices from, tile_run run, range channels) {
    pair size = window_counts(&conv->shape.window);
    output_tile tile = {output_pixel(&conv->shape, run.image, run.row, run.column),
                        .size.height = smaller(size.height - run.row, variant.tile)};
    for (int64_t i = 0; i < run.count;
         i++, from.data += from.tile_stride, tile.pixel += variant.tile) {
        tile.size.width = smaller(size.width - run.column - i * variant.tile, variant.tile);
        for (int64_t j = 0; j < length_of(channels); j += LANES) {
            tile.channel = channels.first + j;
            tile.lanes = smaller(channels.last - tile.channel, LANES);
            transform_output_tile(variant, item, size.width, from.data + j, from.point_stride,
                                  tile);
        }
    }
}

static void finish_run(const struct nhwc_conv *conv, const struct nhwc_item *item, tile_run run,
                       range channels) {
    pair size = window_counts(&conv->shape.window);
    int64_t tile = winograd_variants[conv->variant].tile;
    for (int64_t row = run.row; row < smaller(run.row + tile, size.height); row++) {
        int64_t pixel = output_pixel(&conv->shape, run.image, row, run.column);
        struct epilogue placed = epilogue_at(item->epilogue, pixel, channels.first);
        epilogue_tail(&placed, item->y + pixel * item->y_stride + channels.first, item->y_stride,
                      smaller(run.count * tile, size.width - run.column), length_of(channels));
    }
}

void transform_outputs(const struct nhwc_conv *conv, const struct nhwc_item *item,
                       tile_matrices from, range tiles, range channels) {
    while (length_of(tiles) > 0) {
        tile_run run = first_run(conv, tiles);
        WITH_VARIANT(conv->variant, transform_output_run, conv, item, from, run, channels)
        if (conv->epilogue->has_tail)
            finish_run(conv, item, run, channels);
        from.data += run.count * from.tile_stride;
        tiles.first += run.count;
    }
}
