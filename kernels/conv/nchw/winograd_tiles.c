#include "kernels/conv/nchw/winograd_tiles.h"

#include "kernels/simd/interleave.h"

/* Half of each cache line of a run's transformed tiles waits in the L1 for the next vector of
 * channels, so runs are short. */
enum { RUN_TILES = MAX_DILATION, RUN_COLUMNS = RUN_TILES * POINTS };

/* A run's pixels, with channels in the lanes. A row has room for a square that starts at its end.
 */
enum { BAND_STRIDE = RUN_COLUMNS + LANES + 1 };
typedef vec band[POINTS][BAND_STRIDE];

/* Tiles that lie side by side. */
typedef struct {
    int64_t tiles, columns;
    element *image;
    int64_t row, column;       /* of the first pixel */
    range inside;              /* the run's columns that are in the plane */
    int64_t starts[RUN_TILES]; /* the column of each tile in the run */
} tile_run;

/* The first pixel of a tile along one axis. */
static int64_t tile_start(int64_t number, int64_t tile, int64_t dilation) {
    return dilation == 1 ? number * tile : number / dilation * dilation * tile + number % dilation;
}

static tile_run run_at(const tiled_planes *planes, int64_t first, int64_t last, int64_t side) {
    int64_t row = first / planes->tiles.width, column = first % planes->tiles.width;
    int64_t tile = winograd_variants[planes->variant].tile, dilation = planes->dilation.width;
    int64_t cells = smaller(planes->tiles.width - column, last - first) / dilation;
    tile_run run = {
        .tiles = even_block_size(cells, RUN_TILES / dilation) * dilation,
        .image = planes->data + row / planes->tiles.height * planes->image_stride,
        .row = planes->origin.height +
               tile_start(row % planes->tiles.height, tile, planes->dilation.height),
        .column = planes->origin.width + column * tile,
    };
    for (int64_t t = 0; t < run.tiles; t++)
        run.starts[t] = tile_start(t, tile, dilation);
    run.columns = run.tiles * tile + (side - tile) * dilation;
    run.inside = indices_inside(run.column, 1, run.columns, planes->size.width);
    return run;
}

static void load_band(band pixels, const tiled_planes *from, const tile_run *run, int64_t channel,
                      int side) {
    for (int64_t i = 0; i < side; i++) {
        int64_t row = run->row + i * from->dilation.height;
        range inside = row >= 0 && row < from->size.height ? run->inside : (range){0, 0};
        for (int64_t x = 0; x < inside.first; x++)
            pixels[i][x] = vec_splat(0);
        if (length_of(inside) > 0) {
            element *first = run->image + channel * from->channel_stride + row * from->row_stride +
                             (run->column + inside.first);
            interleave_planes(pixels[i] + inside.first, 1,
                              &(plane_runs){first, from->channel_stride, from->channels - channel,
                                            length_of(inside)});
        }
        for (int64_t x = inside.last; x < run->columns; x++)
            pixels[i][x] = vec_splat(0);
    }
}

/* Returns the sum of the squares that it has read. */
ALWAYS_INLINE vec to_points(element *to, int64_t to_stride, const vec *from, int64_t from_stride,
                            int side, int points) {
    vec v[POINTS];
    load_points(v, (const element *)from, from_stride * LANES, side);
    vec squares = sum_of_squares(v, side);
    if (side == points)
        transform_input(v, points);
    else
        evaluate(v, side, points);
    store_points(to, to_stride, v, points);
    return squares;
}

/* Going down first lets overlapping tiles share that half of the work. */
ALWAYS_INLINE tile_set transform_tiles(tile_matrices to, const tiled_planes *from, range tiles,
                                       int side, int points) {
    band pixels;
    tile_set rejected = 0;
    for (int64_t first = tiles.first; first < tiles.last;) {
        tile_run run = run_at(from, first, tiles.last, side);
        vec squares[RUN_TILES] = {0};
        for (int64_t channel = 0; channel < from->channels; channel += LANES) {
            load_band(pixels, from, &run, channel, side);
            for (int64_t x = 0; x < run.columns; x++)
                to_points((element *)&pixels[0][x], sizeof pixels[0] / ELEMENT_BYTES, &pixels[0][x],
                          BAND_STRIDE, side, points);
            for (int64_t i = 0; i < points; i++) {
                element *row = to.data + i * points * to.point_stride + channel;
                for (int64_t t = 0; t < run.tiles; t++)
                    squares[t] +=
                        to_points(row + t * to.tile_stride, to.point_stride,
                                  &pixels[i][run.starts[t]], from->dilation.width, side, points);
            }
        }
        for (int64_t t = 0; t < run.tiles; t++, first++)
            rejected |= (tile_set)!are_moderate(squares[t]) << (first - tiles.first);
        to.data += run.tiles * to.tile_stride;
    }
    return rejected;
}

tile_set transform_input_tiles(const tile_matrices *to, const tiled_planes *from, range tiles) {
    if (from->variant != F2_3)
        return transform_tiles(*to, from, tiles, POINTS, POINTS);
    return transform_tiles(*to, from, tiles, FEW_POINTS, FEW_POINTS);
}

void transform_gradient_tiles(const tile_matrices *to, const tiled_planes *from, range tiles) {
    if (from->variant == F4_3)
        transform_tiles(*to, from, tiles, LONG_TILE, POINTS);
    else
        transform_tiles(*to, from, tiles, SHORT_TILE, POINTS);
}

ALWAYS_INLINE void transform_output_run(band pixels, tile_matrices from, const tile_run *run,
                                        int64_t dilation, vec bias, int side, int points) {
    vec v[POINTS];
    for (int64_t i = 0; i < points; i++) {
        for (int64_t t = 0; t < run->tiles; t++) {
            load_points(v, from.data + i * points * from.point_stride + t * from.tile_stride,
                        from.point_stride, points);
            transform_output(v, side, points);
            store_points((element *)&pixels[i][run->starts[t]], dilation * LANES, v, side);
        }
    }
    for (int64_t x = 0; x < run->columns; x++) {
        load_points(v, (element *)&pixels[0][x], sizeof pixels[0] / ELEMENT_BYTES, points);
        transform_output(v, side, points);
        UNROLL
        for (int i = 0; i < side; i++)
            pixels[i][x] = vec_plain_nan(v[i] + bias);
    }
}

void transform_output_tiles(const tiled_planes *to, const tile_matrices *from, range tiles,
                            const element *bias) {
    band pixels;
    for (int64_t first = tiles.first; first < tiles.last;) {
        tile_run run = run_at(to, first, tiles.last, winograd_variants[to->variant].tile);
        range rows = indices_inside(run.row, to->dilation.height,
                                    winograd_variants[to->variant].tile, to->size.height);
        for (int64_t channel = 0; channel < to->channels; channel += LANES) {
            int64_t channels = smaller(to->channels - channel, LANES);
            tile_matrices part = *from;
            part.data += (first - tiles.first) * from->tile_stride + channel;
            vec offsets = bias ? vec_load_first(bias + channel, channels) : vec_splat(0);
            if (to->variant == F4_3)
                transform_output_run(pixels, part, &run, to->dilation.width, offsets, LONG_TILE,
                                     POINTS);
            else if (to->variant == F2_5)
                transform_output_run(pixels, part, &run, to->dilation.width, offsets, SHORT_TILE,
                                     POINTS);
            else
                transform_output_run(pixels, part, &run, to->dilation.width, offsets, SHORT_TILE,
                                     FEW_POINTS);
            element *planes = run.image + channel * to->channel_stride;
            for (int64_t i = rows.first; i < rows.last; i++) {
                int64_t start = (run.row + i * to->dilation.height) * to->row_stride + run.column +
                                run.inside.first;
                deinterleave_planes(&(plane_runs){planes + start, to->channel_stride, channels,
                                                  length_of(run.inside)},
                                    pixels[i] + run.inside.first, 1);
            }
        }
        first += run.tiles;
    }
}
