/* The scale and the zero point that DynamicQuantizeLinear gives a tensor. */
#include "kernels/operator.h"
#include "kernels/simd/shuffle.h"

#include <float.h>
#include <math.h>

enum { CHUNK = 16384, CHAINS = 4, CHUNK_NS = CHUNK / LANES / 2 };

struct find_quantization {
    td_tensor x;
    int64_t count, chunks;
};

static const arg_spec find_quantization_args[] = {
    TENSOR_ARG(struct find_quantization, x, "the values", .strided = true),
};

/* Writes the least and the greatest of 0 and the numbers. */
static void find_bounds(element bounds[2], const element *x, int64_t count) {
    vec least[CHAINS] = {0}, most[CHAINS] = {0};
    for (; count >= (int64_t)CHAINS * LANES; count -= (int64_t)CHAINS * LANES) {
        UNROLL
        for (int i = 0; i < CHAINS; i++, x += LANES) {
            least[i] = vec_min(vec_load(x), least[i]);
            most[i] = vec_max(vec_load(x), most[i]);
        }
    }
    vec low = vec_min(vec_min(least[0], least[1]), vec_min(least[2], least[3]));
    vec high = vec_max(vec_max(most[0], most[1]), vec_max(most[2], most[3]));
    for (int64_t i = 0; i < count; i += LANES) {
        low = vec_min(vec_load_up_to(x + i, count - i), low);
        high = vec_max(vec_load_up_to(x + i, count - i), high);
    }
    bounds[0] = vec_reduce(low, vec_min);
    bounds[1] = vec_reduce(high, vec_max);
}

static void bound_chunks(const void *state, const struct work *work) {
    const struct find_quantization *op = state;
    for (int64_t chunk = work->first; chunk < work->last; chunk++) {
        range own = block_of(chunk, CHUNK, op->count);
        find_bounds((element *)work->workspace + 2 * chunk,
                    (const element *)work->inputs[0] + own.first, length_of(own));
    }
}

/* A tensor of zeros gets a scale of 1. */
static void finish(const void *state, const struct work *work) {
    const struct find_quantization *op = state;
    element bounds[2], *result = work->output;
    if (op->chunks > 0)
        find_bounds(bounds, work->workspace, 2 * op->chunks);
    else
        find_bounds(bounds, work->inputs[0], op->count);
    float scale = (bounds[1] - bounds[0]) / UINT8_MAX;
    result[0] = scale >= FLT_MIN ? scale : 1;
    result[1] = nearbyintf(fminf(fmaxf((0 - bounds[0]) / result[0], 0), UINT8_MAX));
}

static bool plan_find_quantization(void *state, op_plan *plan, td_error *error) {
    struct find_quantization *op = state;
    if (!view_is_dense(&plan->inputs[0]) || view_extent(&plan->inputs[0]).first != 0)
        plan->inputs[0] = view_row_major(&op->x);
    op->count = td_tensor_count(&op->x);
    if (op->count > 2 * (int64_t)CHUNK) {
        op->chunks = divide_up(op->count, CHUNK);
        plan->workspace_bytes = 2 * op->chunks * ELEMENT_BYTES;
        plan_phase(plan, bound_chunks, op->chunks, CHUNK_NS);
    }
    plan_phase(plan, finish, 1, 50 + (double)divide_up(op->chunks ? op->chunks : op->count, LANES));
    return plan_shape(plan, &op->x, 0, (integers){1, {2}}, error);
}

DEFINE_OPERATOR(find_quantization, struct find_quantization, find_quantization_args,
                plan_find_quantization, "The scale and the zero point that make x uint8.");
