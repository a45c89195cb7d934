#include "graph/execution.h"

#include "graph/step.h"

#include <stdalign.h>

/* Small planes go through a chain several at a time, as many as stay in the first-level cache. */
enum { FUSED_BATCH_BYTES = 12 << 10 };

static void *address_of(const struct execution *execution, tensor_start start) {
    /* Kernels may offset and copy from an empty tensor by 0, which C does not allow on NULL. */
    static alignas(BLOCK_ALIGNMENT) char nothing;
    const struct buffer *buffer = start.buffer;
    switch (buffer ? buffer->storage : IN_SCRATCH) {
    case IN_ARENA:
        return (char *)execution->arena + buffer->offset + start.offset;
    case IN_INPUT:
        return (char *)execution->inputs[buffer->index] + start.offset;
    case IN_OUTPUT:
        return (char *)execution->outputs[buffer->index] + start.offset;
    case IN_PACKING:
        return execution->packings[buffer->index].data;
    case IN_CONSTANT:
        return (char *)buffer->data + start.offset;
    default:
        return &nothing;
    }
}

static void find_inputs(const struct execution *execution, const struct step *step,
                        const void *inputs[MAX_INPUTS]) {
    for (size_t i = 0; i < step->plan->input_count; i++)
        inputs[i] =
            step->plan->inputs[i].tensor.dtype ? address_of(execution, step->inputs[i]) : NULL;
}

/* The largest tile that starts at element `start` and ends by `end`. */
static struct tile cut_tile(const tiling *tiles, int64_t start, int64_t end) {
    int64_t plane = tiles->rows * tiles->columns, within = start % plane, left = end - start;
    struct tile tile = {
        .plane = start / plane, .planes = 1, .rows = 1, .start = start, .within = within};
    tile.row = within / tiles->columns;
    tile.column = within % tiles->columns;
    tile.columns = smaller(tiles->columns - tile.column, left);
    if (tile.columns == tiles->columns)
        tile.rows = smaller(tiles->rows - tile.row, left / tiles->columns);
    if (tile.rows * tile.columns == plane)
        tile.planes = left / plane;
    tile.count = tile.planes * tile.rows * tile.columns;
    return tile;
}

/* Where a fused step leaves its planes. Neighbours alternate between the two buffers. */
static void *fused_planes(const struct work *work, size_t step_index) {
    return (char *)work->scratch + SCRATCH_BYTES + step_index % 2 * FUSED_PLANE_BYTES;
}

/* Runs the largest tile that `elements` starts with, and returns its count. */
static int64_t run_tile(const struct execution *execution, const struct step *step, range elements,
                        const struct work *work) {
    const tiling *tiles = &step->plan->tiles;
    const void *inputs[MAX_INPUTS];
    find_inputs(execution, step, inputs);
    struct tile tile = cut_tile(tiles, elements.first, elements.last);
    size_t element_bytes = td_dtype_size(step->plan->results[0].dtype);
    tile.output =
        step_is_fused(step)
            ? fused_planes(work, step->index)
            : (char *)work->output + (size_t)(tile.start - work->output_start) * element_bytes;
    tile.bytes = (size_t)tile.count * element_bytes;
    for (int i = 0; i < MAX_TILE_SOURCES; i++) {
        const struct buffer *buffer =
            tiles->sources[i] ? step->inputs[step->planned->sources[i]].buffer : NULL;
        if (buffer && buffer->storage == IN_SCRATCH)
            tile.sources[i] = fused_planes(work, step->index - 1);
        else if (tiles->sources[i])
            tile.sources[i] = (const char *)inputs[step->planned->sources[i]] +
                              tile.plane * step->planned->source_plane_bytes[i];
    }
    tile.inputs = inputs;
    tile.workspace = address_of(execution, *step->workspace);
    tile.scratch = work->scratch;
    tile.error = work->error;
    tiles->run(step->planned->state, &tile);
    return tile.count;
}

/* Returns the step that has failed, if one has. */
static const struct step *run_fused(const struct execution *execution, const struct step *last,
                                    const struct work *work) {
    int64_t widest = 1;
    for (const struct step *step = last->first_fused; step != last; step = step->next)
        widest = larger(widest, plane_bytes(step));
    int64_t batch = larger(FUSED_BATCH_BYTES / widest, 1);
    for (int64_t first = work->first; first < work->last; first += batch) {
        int64_t end = smaller(first + batch, work->last);
        for (const struct step *step = last->first_fused; step != last->next; step = step->next) {
            run_tile(execution, step,
                     (range){first * plane_elements(step), end * plane_elements(step)}, work);
            if (work->error->code != TD_OK)
                return step;
        }
    }
    return NULL;
}

static void run_tiles(const struct execution *execution, const struct step *step,
                      const struct work *work) {
    int64_t grain = step->plan->tiles.grain;
    range left = {work->first * grain,
                  smaller(work->last * grain, td_tensor_count(&step->plan->results[0]))};
    while (left.first < left.last)
        left.first += run_tile(execution, step, left, work);
}

static void run_phase(const struct execution *execution, const struct step *step,
                      struct work *work) {
    const void *inputs[MAX_INPUTS];
    find_inputs(execution, step, inputs);
    work->inputs = inputs;
    work->workspace = address_of(execution, *step->workspace);
    work->packed = address_of(execution, *step->packed);
    step->plan->phases[work->phase].run(step->planned->state, work);
    work->inputs = NULL;
}

int64_t execution_items(const struct execution *execution, size_t phase) {
    const plan_phase_info *info = &execution->plan->phases[phase];
    const struct buffer *packed = execution->plan->steps[info->step]->packed->buffer;
    bool is_skipped = info->number == 0 && packed && packed->storage == IN_PACKING &&
                      execution->packings[packed->index].filled;
    return is_skipped ? 0 : info->items;
}

/* Returns the step that has failed, if one has. */
static const struct step *run_slice(const struct execution *execution, const execution_slice *slice,
                                    td_error *error) {
    if (slice->first >= slice->last)
        return NULL;
    const plan_phase_info *info = &execution->plan->phases[slice->phase];
    const struct step *step = execution->plan->steps[info->step];
    void *results[MAX_RESULTS];
    for (size_t i = 0; i < step->plan->result_count; i++)
        results[i] = address_of(execution, step->results[i]);
    struct work work = {
        .phase = info->number,
        .round = info->round,
        .first = slice->first,
        .last = slice->last,
        .output = address_of(execution, step->results[0]),
        .output_strides = step->output_strides,
        .results = results,
        .scratch = slice->scratch,
        .error = error,
    };
    if (slice->span_data) {
        work.output = slice->span_data;
        work.output_start =
            (int64_t)(slice->span_offset / td_dtype_size(step->plan->results[0].dtype));
    }
    error->code = TD_OK;
    if (work.phase != PHASE_TILES)
        run_phase(execution, step, &work);
    else if (step->first_fused == step)
        run_tiles(execution, step, &work);
    else
        return run_fused(execution, step, &work);
    return error->code == TD_OK ? NULL : step;
}

bool execution_run(const struct execution *execution, const execution_slice *slice,
                   td_error *error) {
    const struct step *failed = run_slice(execution, slice, error);
    if (failed)
        origin_blame(failed->origin, error);
    return !failed;
}

bool execution_run_all(const struct execution *execution, void *scratch, td_error *error) {
    for (size_t phase = 0; phase < execution->plan->phase_count; phase++) {
        execution_slice slice = {phase, 0, execution_items(execution, phase), scratch};
        if (run_slice(execution, &slice, error))
            return false;
    }
    return true;
}
