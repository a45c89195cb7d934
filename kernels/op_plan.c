#include "kernels/op_plan.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* An item of tiles is the largest of planes, rows and elements that takes under LONGEST_NS, and
 * enough of them to take SHORTEST_NS. Unlike the partitioner's boxes, such items are consecutive in
 * the result, so the pool can join any run of them into one tile and plane fusion can recut them.
 */
enum { SHORTEST_NS = 2000, LONGEST_NS = 40000 };

pair plane_size(const td_tensor *tensor) {
    int rank = tensor->rank;
    return (pair){rank >= 2 ? tensor->shape[rank - 2] : 1, rank >= 1 ? tensor->shape[rank - 1] : 1};
}

void plan_same_shape(op_plan *plan, const td_tensor *like) {
    plan->results[0].rank = like->rank;
    memcpy(plan->results[0].shape, like->shape, sizeof like->shape);
}

bool plan_shape(op_plan *plan, const td_tensor *like, int leading, integers axes, td_error *error) {
    td_tensor *output = &plan->results[0];
    if (leading + axes.count > TD_MAX_RANK)
        return td_fail(error, TD_INVALID_ARGUMENT, "the result would have %d axes, more than %d",
                       leading + axes.count, TD_MAX_RANK);
    output->rank = leading + axes.count;
    for (int i = 0; i < output->rank; i++)
        output->shape[i] = i < leading ? like->shape[i] : axes.items[i - leading];
    return td_tensor_check(output, error) || td_blame("the result", error);
}

bool plan_planes(op_plan *plan, const td_tensor *like, pair size, td_error *error) {
    return plan_shape(plan, like, like->rank - 2, (integers){2, {size.height, size.width}}, error);
}

void plan_same_layout(op_plan *plan, const view *like) {
    view result = view_dense_like(&plan->results[0], like);
    memcpy(plan->strides, result.strides, sizeof plan->strides);
}

bool require_shape(const char *name, const td_tensor *given, const td_tensor *expected,
                   td_error *error) {
    return td_same_shape(given, expected) ||
           td_fail(error, TD_INVALID_ARGUMENT, "%s: expected the shape %s, got %s", name,
                   td_shape_phrase(expected).string, td_shape_phrase(given).string);
}

void plan_phase(op_plan *plan, phase_function *run, int64_t items, double item_ns) {
    assert(plan->phase_count < MAX_PHASES);
    plan->phases[plan->phase_count++] = (op_phase){run, items, item_ns, 1};
}

bool plan_rounds(op_plan *plan, op_phase phase, td_error *error) {
    enum { MAX_ROUNDS = 1 << 20 };
    assert(plan->phase_count < MAX_PHASES);
    plan->phases[plan->phase_count++] = phase;
    return phase.rounds <= MAX_ROUNDS ||
           td_fail(error, TD_TOO_LARGE, "the work would take over 2^20 rounds, one after another");
}

static int64_t choose_grain(const tiling *tiles, int64_t max_elements, int threads) {
    int64_t longest = clamp((int64_t)(LONGEST_NS / tiles->element_ns), 1, max_elements);
    int64_t shortest = clamp((int64_t)(SHORTEST_NS / tiles->element_ns), 1, longest);
    int64_t plane = tiles->rows * tiles->columns;
    if (threads > 2)
        longest = clamp(tiles->planes * plane / threads / 2, shortest, longest);
    if (plane <= longest)
        return plane * larger(shortest / plane, 1);
    if (tiles->columns <= longest)
        return tiles->columns * larger(shortest / tiles->columns, 1);
    return longest;
}

/* In whole planes or rows, and leaving two items for each thread. */
static int64_t grain_for_setup(const tiling *tiles, int64_t max_elements, int threads) {
    enum { SETUPS = 10 };
    int64_t plane = tiles->rows * tiles->columns;
    int64_t elements =
        (int64_t)(fmin(SETUPS * tiles->setup_ns, LONGEST_TILES_NS) / tiles->element_ns);
    elements =
        smaller(smaller(elements, max_elements), tiles->planes * plane / larger(threads, 2) / 2);
    int64_t unit = elements >= plane ? plane : tiles->columns;
    return elements / unit * unit;
}

void plan_tiles(op_plan *plan, tiling tiles) {
    int64_t count = td_tensor_count(&plan->results[0]);
    if (count == 0)
        return;
    if (tiles.rows == 0) {
        tiles.rows = plane_size(&plan->results[0]).height;
        tiles.columns = plane_size(&plan->results[0]).width;
    }
    assert(tiles.element_ns > 0 && count % (tiles.rows * tiles.columns) == 0);
    tiles.planes = count / (tiles.rows * tiles.columns);
    int64_t max_elements = GROUP_BYTES / (int64_t)td_dtype_size(plan->results[0].dtype);
    tiles.grain = choose_grain(&tiles, max_elements, plan->threads);
    if (tiles.setup_ns > 0)
        tiles.grain = larger(tiles.grain, grain_for_setup(&tiles, max_elements, plan->threads));
    plan->tiles = tiles;
}
