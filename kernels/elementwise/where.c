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

ALWAYS_INLINE mask load_condition(block_input condition, int64_t row, int64_t column,
                                  int64_t left) {
    const uint8_t *from = (const uint8_t *)condition.data + input_offset(condition, row, column);
    uint8_t padded[LANES];
    if (left < LANES)
        from = memcpy(memset(padded, 0, LANES), from, (size_t)left);
    lane_integer lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = (lane_integer)from[lane];
    mask bytes;
    memcpy(&bytes, lanes, sizeof bytes);
    return (mask)(bytes != 0);
}

static void where_block(const struct block *block) {
    const block_input condition = block->inputs[0], a = block->inputs[1], b = block->inputs[2];
    const int64_t columns = block->columns;
    const bool of_bools = ELEMENT_BYTES == 1 && ((const where *)block->state)->a.dtype == TD_BOOL8;
    for (int64_t row = 0; row < block->rows; row++) {
        element *output = (element *)block->output + row * block->output_stride;
        for (int64_t column = 0; column < columns; column += LANES) {
            int64_t left = columns - column;
            vec y = vec_select(load_condition(condition, row, column, left),
                               load_input(a, row, column, left), load_input(b, row, column, left));
            vec_store_up_to(output + column, of_bools ? vec_min(y, vec_splat(1)) : y, left);
        }
    }
}

static bool plan_where(void *state, op_plan *plan, td_error *error) {
    where *op = state;
    if (!plan_broadcast(plan, &op->a, &op->b, error) ||
        !plan_broadcast_with(plan, "condition", &op->condition, error))
        return false;
    plan_elementwise(plan, &op->elementwise,
                     (elementwise_spec){{where_block, 4}, LANES, {&op->condition, &op->a, &op->b}});
    return true;
}

DEFINE_OPERATOR(where, where, where_args, plan_where,
                "a where the condition is true and b elsewhere, all three broadcast as in NumPy.");
