/* A scatter is turned into a gather, so that threads never write to one place. A table in the
 * workspace has an entry for each slice of x: 0, or 1 more than the number of the last update that
 * names it. The first phase clears the table, the second fills it, and the tiles read it. */
#include "kernels/index/indices.h"
#include "kernels/operator.h"

#include <stdatomic.h>

typedef struct {
    td_tensor x, indices, updates;
    indexed_axes axes;
    int64_t tuples;
} scatter_nd;

static const arg_spec scatter_nd_args[] = {
    TENSOR_ARG(scatter_nd, x, "the values that stay where no tuple points"),
    INDICES_ARG(scatter_nd,
                "int32 or int64; the last axis holds an index for each leading axis of x",
                .least_rank = 1),
    TENSOR_ARG(scatter_nd, updates, "a slice for each tuple of indices"),
};

enum { CLEARED_ENTRIES = 16384, ITEM_TUPLES = 512 };

static void clear_table(const void *state, const struct work *work) {
    const scatter_nd *op = state;
    int64_t first = work->first * CLEARED_ENTRIES;
    int64_t last = smaller(work->last * CLEARED_ENTRIES, op->axes.count);
    memset((uint32_t *)work->workspace + first, 0, (size_t)(last - first) * sizeof(uint32_t));
}

static void fill_table(const void *state, const struct work *work) {
    const scatter_nd *op = state;
    _Atomic uint32_t *table = work->workspace;
    int64_t last = smaller(work->last * ITEM_TUPLES, op->tuples);
    for (int64_t tuple = work->first * ITEM_TUPLES; tuple < last; tuple++) {
        int64_t slice = read_tuple(&op->axes, work->inputs[1], tuple, work->error);
        if (slice < 0)
            return;
        uint32_t seen = 0, entry = (uint32_t)tuple + 1;
        while (seen < entry && !atomic_compare_exchange_weak(&table[slice], &seen, entry))
            continue;
    }
}

/* Slices without an update are copied in runs. */
static void scatter_nd_tile(const void *state, const struct tile *tile) {
    const scatter_nd *op = state;
    const int64_t size = op->axes.slice_elements, bytes = BYTES_OF(op);
    const char *x = tile->inputs[0], *updates = tile->inputs[2];
    const uint32_t *table = tile->workspace;
    const int64_t end = tile->start + tile->count;
    for (int64_t at = tile->start, slice = at / size; at < end;) {
        int64_t entry = table[slice];
        const char *from =
            entry ? updates + ((entry - 1 - slice) * size + at) * bytes : x + at * bytes;
        do
            slice++;
        while (!entry && slice * size < end && !table[slice]);
        int64_t count = smaller(slice * size, end) - at;
        copy_bytes((char *)tile->output + (at - tile->start) * bytes, from, count * bytes);
        at += count;
    }
}

static bool plan_scatter_nd(void *state, op_plan *plan, td_error *error) {
    scatter_nd *op = state;
    int leading = op->indices.rank - 1;
    if (!plan_tuples(&op->x, 0, &op->indices, &op->axes, error) ||
        !plan_shape_with_slices(plan, &op->indices, leading, &op->x, op->axes.depth, error) ||
        !require_shape("updates", &op->updates, &plan->results[0], error))
        return false;
    op->tuples = td_axes_count(&op->indices, 0, leading);
    if (op->tuples > UINT32_MAX)
        return td_fail(error, TD_TOO_LARGE,
                       "indices: expected fewer than 2^32 tuples, got %" PRId64, op->tuples);
    plan_same_shape(plan, &op->x);
    if (td_tensor_count(&op->x) == 0)
        return true;
    plan->workspace_bytes = op->axes.count * (int64_t)sizeof(uint32_t);
    plan_phase(plan, clear_table, divide_up(op->axes.count, CLEARED_ENTRIES),
               0.1 * CLEARED_ENTRIES);
    if (op->tuples > 0)
        plan_phase(plan, fill_table, divide_up(op->tuples, ITEM_TUPLES),
                   ITEM_TUPLES * (2. * LOOKUP_NS + op->axes.depth));
    double element_ns = 0.05 * (double)BYTES_OF(op) + 1 / (double)op->axes.slice_elements;
    plan_tiles(plan, (tiling){scatter_nd_tile, element_ns, .rows = 1, .columns = 1});
    return true;
}

DEFINE_OPERATOR(scatter_nd, scatter_nd, scatter_nd_args, plan_scatter_nd,
                "x with the slices that tuples of indices pick replaced by the updates. Of several "
                "updates for one slice, the last counts.");
