/* Turns a range of items into tiles, for one step or through a fused chain of them. */
#include "kernels/pipeline/steps.h"

/* Small planes go through a chain several at a time, as many as stay in the first-level cache. */
enum { FUSED_BATCH_BYTES = 12 << 10 };

/* The largest tile that starts at cell `start` and ends by `end`. */
static struct tile cut_tile(const tiling *tiles, int64_t start, int64_t end) {
    int64_t plane = tiles->rows * tiles->columns, within = start % plane, left = end - start;
    struct tile part = {
        .plane = start / plane, .planes = 1, .rows = 1, .start = start, .within = within};
    part.row = within / tiles->columns;
    part.column = within % tiles->columns;
    part.columns = smaller(tiles->columns - part.column, left);
    if (part.columns == tiles->columns)
        part.rows = smaller(tiles->rows - part.row, left / tiles->columns);
    if (part.rows * part.columns == plane)
        part.planes = left / plane;
    part.count = part.planes * part.rows * part.columns;
    return part;
}

/* Runs a tile that has its cells and output. `handed` holds the planes of a fused step before. */
static void run_tile(const pipeline *line, size_t index, struct tile *tile, const void *handed) {
    const step *self = &line->steps[index];
    const tiling *tiles = &self->plan.tiles;
    for (int i = 0; i < MAX_TILE_SOURCES; i++) {
        const td_tensor *source = tiles->sources[i];
        if (!source)
            continue;
        size_t stride = td_tensor_bytes(source) / (size_t)tiles->planes;
        tile->sources[i] = (const char *)source->data + (size_t)tile->plane * stride;
        for (int j = 0; handed && j < self->use_count; j++) {
            if (self->uses[j].tensor == source && self->uses[j].step == index - 1)
                tile->sources[i] = handed;
        }
    }
    tile->bytes = (size_t)tile->count * td_dtype_size(self->plan.results[0].dtype);
    tile->workspace = self->workspace;
    tile->inputs = self->inputs;
    tiles->run(self->state, tile);
}

static void *output_at(const step *self, const struct work *work, int64_t cell) {
    size_t element_bytes = td_dtype_size(self->plan.results[0].dtype);
    return (char *)work->output + (size_t)(cell - work->output_start) * element_bytes;
}

static void run_alone(const pipeline *line, size_t index, const struct work *work) {
    const step *self = &line->steps[index];
    const tiling *tiles = &self->plan.tiles;
    int64_t end = smaller(work->last * tiles->grain, td_tensor_count(&self->plan.results[0]));
    for (int64_t start = work->first * tiles->grain; start < end;) {
        struct tile part = cut_tile(tiles, start, end);
        part.output = output_at(self, work, start);
        part.scratch = work->scratch;
        part.error = work->error;
        run_tile(line, index, &part, NULL);
        start += part.count;
    }
}

static void run_chain(const pipeline *line, size_t last, range planes, const struct work *work) {
    char *buffers = (char *)work->scratch + SCRATCH_BYTES;
    const void *handed = NULL;
    for (size_t index = line->steps[last].first_joined; index <= last; index++) {
        const step *self = &line->steps[index];
        int64_t plane = self->plan.tiles.rows * self->plan.tiles.columns;
        struct tile part = cut_tile(&self->plan.tiles, planes.first * plane, planes.last * plane);
        part.output = index == last ? output_at(self, work, part.start)
                                    : buffers + index % 2 * FUSED_PLANE_BYTES;
        part.scratch = work->scratch;
        part.error = work->error;
        run_tile(line, index, &part, handed);
        handed = part.output;
    }
}

static void run_fused(const pipeline *line, size_t last, const struct work *work) {
    int64_t widest = 1;
    for (size_t index = line->steps[last].first_joined; index < last; index++)
        widest = larger(widest, (int64_t)plane_bytes(&line->steps[index]));
    int64_t batch = larger(FUSED_BATCH_BYTES / widest, 1);
    for (int64_t plane = work->first; plane < work->last; plane += batch)
        run_chain(line, last, (range){plane, smaller(plane + batch, work->last)}, work);
}

void run_tiles(const pipeline *line, size_t last, const struct work *work) {
    if (is_fused_into(line, last))
        run_fused(line, last, work);
    else
        run_alone(line, last, work);
}

tile_items tile_items_of(const pipeline *line, size_t last) {
    const tiling *tiles = &line->steps[last].plan.tiles;
    if (!is_fused_into(line, last))
        return (tile_items){tiles->grain, (double)tiles->grain * tiles->element_ns};
    tile_items items = {tiles->rows * tiles->columns, 0};
    for (size_t index = line->steps[last].first_joined; index <= last; index++)
        items.item_ns += plane_ns(&line->steps[index]);
    return items;
}
