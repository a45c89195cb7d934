/* Winograd's F(4x4, 3x3), F(2x2, 3x3) and F(2x2, 5x5), forward and for the input's gradient.
 * At each point, the tiles' spectra times the filters' spectra is a matrix product. */
#include "kernels/conv/spectra.h"

_Static_assert(2 * SPECTRA_SCRATCH * ELEMENT_BYTES <= SCRATCH_BYTES, "two sets of spectra fit");

enum { MOST_INPUTS = 16 * MOST_CHANNELS }; /* so that the smallest box is still a short item */

/* The form holds a right factor for each group, block of inputs and point, in that order. */
typedef struct {
    int64_t block_inputs, blocks, panels;
    int64_t panel_step, point_step, block_step;
} form_layout;

static form_layout layout_of(const layer *shape, const scheme *grid) {
    int64_t inputs = round_up(even_block_size(shape->inputs, MOST_CHANNELS), LANES);
    int64_t panels = divide_up(shape->outputs, PANEL_COLUMNS), panel_step = inputs * PANEL_COLUMNS;
    int64_t blocks = divide_up(shape->inputs, inputs), point_step = odd_pitch(panels * panel_step);
    int64_t block_step = spectrum_size(grid) * point_step;
    return (form_layout){inputs, blocks, panels, panel_step, point_step, block_step};
}

ALWAYS_INLINE void transform_filters(element *to, int64_t point_step, const element *taps,
                                     int64_t step, int side, int points) {
    vec half[POINTS][POINTS];
    UNROLL
    for (int64_t column = 0; column < side; column++) {
        vec v[POINTS];
        load_points(v, taps + column * step, side * step, side);
        evaluate(v, side, points);
        normalise(v, points);
        store_points((element *)&half[0][column], sizeof half[0] / ELEMENT_BYTES, v, points);
    }
    UNROLL
    for (int64_t row = 0; row < points; row++) {
        evaluate(half[row], side, points);
        normalise(half[row], points);
        store_points(to + row * points * point_step, point_step, half[row], points);
    }
}

/* A panel is read and written in more streams than the processor follows by itself. */
ALWAYS_INLINE void prefetch_each(const element *first, int64_t step, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        __builtin_prefetch(first + i * step);
}

/* For the input's gradient, the weight's two channel axes change places and its taps reverse. */
static void make_panel(const convolution *work, int64_t group, range inputs, range outputs,
                       element *to, int64_t point_step) {
    enum { INPUTS_AHEAD = 8 };
    layer shape = as_forward(work);
    int64_t points = scheme_of(work).points;
    bool flipped = work->pass == PASS_INPUT_GRADIENT;
    int64_t count = window_tap_count(&shape.window);
    int64_t input_step = flipped ? shape.outputs * count : count;
    int64_t output_step = flipped ? count : shape.inputs * count;
    const element *from = work->weight->data;
    from += group * shape.inputs * shape.outputs * count + outputs.first * output_step;
    element taps[LONG_TAPS * LONG_TAPS * PANEL_COLUMNS] = {0};
    const element *first = flipped ? taps + (count - 1) * PANEL_COLUMNS : taps;
    int64_t step = flipped ? -PANEL_COLUMNS : PANEL_COLUMNS;
    for (int64_t input = inputs.first; input < inputs.last; input++, to += PANEL_COLUMNS) {
        matrix filters = {from + input * input_step, count, length_of(outputs), 1, output_step};
        prefetch_each(filters.data + INPUTS_AHEAD * input_step, output_step, filters.columns);
        prefetch_each(to + INPUTS_AHEAD * (int64_t)PANEL_COLUMNS, point_step, points * points);
        copy_matrix(taps, PANEL_COLUMNS, &filters);
        for (int64_t lane = 0; lane < PANEL_COLUMNS; lane += LANES) {
            if (points == FEW_POINTS)
                transform_filters(to + lane, point_step, first + lane, step, SHORT_TAPS,
                                  FEW_POINTS);
            else if (shape.window.across.kernel == SHORT_TAPS)
                transform_filters(to + lane, point_step, first + lane, step, SHORT_TAPS, POINTS);
            else
                transform_filters(to + lane, point_step, first + lane, step, LONG_TAPS, POINTS);
        }
    }
}

static void make_form(const void *state, const struct work *items) {
    layer shape = as_forward(state);
    scheme grid = scheme_of(state);
    form_layout layout = layout_of(&shape, &grid);
    for (int64_t item = items->first; item < items->last; item++) {
        int64_t panel = item % layout.panels, block = item / layout.panels;
        element *to = (element *)items->packed + block * layout.block_step;
        make_panel(state, block / layout.blocks,
                   block_of(block % layout.blocks, layout.block_inputs, shape.inputs),
                   block_of(panel, PANEL_COLUMNS, shape.outputs), to + panel * layout.panel_step,
                   layout.point_step);
    }
}

/* The tiles that cover some cells. They lie alike whatever the box is. */
static range tiles_over(range cells, int64_t side) {
    return (range){cells.first / side, divide_up(cells.last, side)};
}

/* `block` comes with its sizes, and with the factors and sums of the first point. */
static void multiply_points(product block, const spectra *inputs, const spectra *sums,
                            int64_t points, int64_t form_step, bool is_last) {
    block.ahead.columns = divide_up(block.columns, PANEL_COLUMNS) * block.right.panel_step;
    for (int64_t point = 0; point < points; point++) {
        block.ahead.data = block.right.data + form_step;
        block.ahead.rows = !is_last || point + 1 < points;
        multiply(&block);
        block.left.data += inputs->point_step;
        block.right.data += form_step;
        block.sums += sums->point_step;
    }
}

/* Returns the spectra of one group's result. */
static spectra multiply_group(const layer *shape, const struct work_item *item, tiled_planes source,
                              int64_t group) {
    form_layout layout = layout_of(shape, &source.grid);
    pair each = source.grid.tiles;
    int64_t tiles = length_of(item->box.images) * each.height * each.width;
    int64_t points = spectrum_size(&source.grid);
    int64_t first = item->box.channels.first, outputs = length_of(item->box.channels);
    spectra sums = spectra_at(item->scratch, tiles, outputs);
    /* If nothing is added later, a point's sums replace inputs that have been used. */
    spectra inputs = spectra_at(item->scratch + SPECTRA_SCRATCH, tiles, layout.block_inputs);
    if (layout.blocks == 1)
        inputs.data = sums.data + sums.point_step +
                      (points - 1) * larger(sums.point_step - inputs.point_step, 0);
    const element *packed = item->packed + group * layout.blocks * layout.block_step +
                            first / PANEL_COLUMNS * layout.panel_step + first % PANEL_COLUMNS;
    for (int64_t number = 0; number < layout.blocks; number++) {
        source.channels = length_of(block_of(number, layout.block_inputs, shape->inputs));
        input_spectra(&inputs, &source, (range){0, tiles});
        product block = {tiles,
                         round_up(outputs, LANES),
                         source.channels,
                         .left = {inputs.data, inputs.pitch, 1},
                         .right = {packed, PANEL_COLUMNS, layout.panel_step},
                         .sums = sums.data,
                         .sums_step = sums.pitch,
                         .adds = number > 0};
        multiply_points(block, &inputs, &sums, points, layout.point_step,
                        number + 1 == layout.blocks);
        source.data += source.channels * source.channel_step;
        packed += layout.block_step;
    }
    return sums;
}

static void run_winograd(const void *state, const struct work_item *item) {
    const convolution *work = state;
    const box *cells = &item->box;
    layer shape = as_forward(work);
    scheme grid = scheme_of(work);
    int64_t side = grid.tile;
    range rows = tiles_over(cells->rows, side), columns = tiles_over(cells->columns, side);
    tiled_planes source = tile_planes(forward_source(work), cells->images.first);
    source.origin = (pair){window_index(&shape.window.down, rows.first * side, 0),
                           window_index(&shape.window.across, columns.first * side, 0)};
    source.grid = (scheme){side, grid.points, {length_of(rows), length_of(columns)}};
    source.data += cells->groups.first * shape.inputs * source.channel_step;
    tiled_planes target = {
        item->output,
        length_of(cells->channels),
        item->strides.images,
        item->strides.channels,
        item->strides.rows,
        .size = {length_of(cells->rows), length_of(cells->columns)},
        .origin = {-(cells->rows.first % side), -(cells->columns.first % side)},
        .grid = source.grid,
    };
    range tiles = {0, length_of(cells->images) * length_of(rows) * length_of(columns)};
    for (int64_t group = cells->groups.first; group < cells->groups.last; group++) {
        spectra sums = multiply_group(&shape, item, source, group);
        invert_spectra(&target, &sums, tiles,
                       bias_from(work, group * shape.outputs + cells->channels.first), false);
        source.data += shape.inputs * source.channel_step;
        target.data += item->strides.groups;
    }
}

static double winograd_ns(const void *state, const extents *size, int64_t depth) {
    (void)depth;
    layer shape = as_forward(state);
    scheme grid = scheme_of(state);
    int64_t inputs = shape.inputs, side = grid.tile;
    int64_t tiles = size->images * divide_up(size->rows, side) * divide_up(size->columns, side);
    double filters = (double)(inputs * divide_up(size->channels, LANES)) * PACK_VECTOR_NS / 2;
    double transforms = (double)tiles * (spectrum_ns(inputs) + spectrum_ns(size->channels));
    return (double)(size->groups * spectrum_size(&grid)) *
           (multiply_ns(tiles, size->channels, inputs) + filters + transforms / SPECTRUM);
}

bool plan_winograd(convolution *work, op_plan *plan) {
    layer shape = as_forward(work);
    scheme grid = scheme_of(work);
    if (grid.points == 0 || shape.inputs > MOST_INPUTS)
        return false;
    form_layout layout = layout_of(&shape, &grid);
    int64_t blocks = shape.groups * layout.blocks;
    int kind = work->pass == PASS_FORWARD ? FORM_WINOGRAD : FORM_WINOGRAD_FLIPPED;
    plan->packed.source = work->weight;
    plan->packed.key = (uint64_t)(kind + FORM_KINDS * (shape.groups * POINTS + grid.points));
    plan->packed.bytes = blocks * layout.block_step * ELEMENT_BYTES;
    plan_phase(plan, make_form, blocks * layout.panels,
               (double)layout.block_inputs * spectrum_ns(PANEL_COLUMNS));

    pair size = window_counts(&shape.window);
    int64_t side = grid.tile, columns = smaller(grid.tiles.width, MOST_TILES);
    int64_t rows = smaller(grid.tiles.height, MOST_TILES / columns);
    partition_spec spec = {
        .shape = {{shape.images, shape.groups, shape.outputs, size.height, size.width}},
        .max = {{MOST_TILES / (rows * columns), 0, MOST_CHANNELS, rows * side, columns * side}},
        .align = {.channels = PANEL_COLUMNS, .rows = side, .columns = side},
        .k = 1, /* the inputs are not split: each part would invert its own spectra */
        .cost = winograd_ns,
    };
    plan_split_k(&work->split_k, plan, &spec, (split_k_spec){.run = run_winograd});
    return true;
}
