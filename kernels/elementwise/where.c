#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/geometry/broadcast.h"
#include "kernels/operator.h"

typedef struct {
    struct elementwise elementwise;
    td_tensor condition, a, b;
} where;

static const arg_spec where_args[] = {
    TENSOR_ARG(where, condition, "the bools that choose", .strided = true, .dtype = TD_BOOL8),
    TENSOR_ARG(where, a, "the values where it is true", .strided = true, .broadcasts = true),
    TENSOR_ARG(where, b, "the values where it is false", .strided = true, .broadcasts = true),
};

/* The condition is widened a group at a time, which compilers do well for whole vectors of bytes.
 */
enum { GROUP = VECTOR_BYTES };

ALWAYS_INLINE void select_group(element *output, const uint8_t *condition, cursor *a, cursor *b,
                                int64_t count, bool of_bools) {
    lane_integer lanes[GROUP];
    for (int i = 0; i < GROUP; i++)
        lanes[i] = (lane_integer)condition[i];
    for (int64_t i = 0; i < count; i += LANES) {
        mask flags;
        memcpy(&flags, lanes + i, sizeof flags);
        vec y =
            vec_select((mask)(flags != 0), take_vector(a, count - i), take_vector(b, count - i));
        vec_store_up_to(output + i, of_bools ? vec_min(y, vec_splat(1)) : y, count - i);
    }
}

static void where_block(const struct block *block) {
    const block_input condition = block->inputs[0];
    const int64_t columns = block->columns, rest = columns % GROUP;
    const bool of_bools = ELEMENT_BYTES == 1 && ((const where *)block->state)->a.dtype == TD_BOOL8;
    uint8_t padded[GROUP] = {0};
    for (int64_t row = 0; row < block->rows; row++) {
        element *output = (element *)block->output + row * block->output_stride;
        const uint8_t *flags = (const uint8_t *)condition.data + row * condition.row_stride;
        cursor a, b;
        start_row(&a, block->inputs[1], row);
        start_row(&b, block->inputs[2], row);
        if (condition.repeats)
            memset(padded, *flags, GROUP);
        int64_t column = 0;
        for (; column < columns - rest; column += GROUP)
            select_group(output + column, condition.repeats ? padded : flags + column, &a, &b,
                         GROUP, of_bools);
        if (rest == 0)
            continue;
        if (!condition.repeats)
            memcpy(padded, flags + column, (size_t)rest);
        select_group(output + column, padded, &a, &b, rest, of_bools);
    }
}

static bool plan_where(void *state, op_plan *plan, td_error *error) {
    where *op = state;
    if (!plan_broadcast(plan, &op->a, &op->b, error) ||
        !plan_broadcast_with(plan, "condition", &op->condition, error))
        return false;
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{where_block, 4}, LANES, {&op->condition, &op->a, &op->b}});
    return true;
}

DEFINE_OPERATOR(where, where, where_args, plan_where,
                "a where the condition is true and b elsewhere, all three broadcast as in NumPy.");
