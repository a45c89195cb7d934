/* Any function from bytes to bytes, such as an activation within a quantised model. */
#include "kernels/simd/lookup.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/operator.h"

enum { ENTRIES = 256 };

typedef struct {
    struct elementwise elementwise;
    td_tensor x;
    td_dtype dtype;
    number_list table;
    uint8_t entries[ENTRIES];
} lookup;

static const arg_spec lookup_args[] = {
    TENSOR_ARG(lookup, x, "int8 or uint8", .strided = true),
    ARG(lookup, table, ARG_NUMBERS, "the result's byte for each of x's, both unsigned", REQUIRED),
    ARG(lookup, dtype, ARG_DTYPE, "int8 or uint8", REQUIRED),
};

static void lookup_block(const struct block *given) {
    const struct block block = *given; /* a store of bytes may alias anything */
    uint8_t table[ENTRIES];
    memcpy(table, ((const lookup *)block.state)->entries, sizeof table);
    for (int64_t row = 0; row < block.rows; row++) {
        const element *x = (const element *)block.inputs->data + row * block.inputs->row_stride;
        element *y = (element *)block.output + row * block.output_stride;
        int64_t left = block.columns;
        for (; left >= LANES; left -= LANES, x += LANES, y += LANES)
            vec_store(y, vec_look_up(table, vec_load(x)));
        if (left > 0)
            vec_store_first(y, vec_look_up(table, vec_load_first(x, left)), left);
    }
}

static bool plan_lookup(void *state, op_plan *plan, td_error *error) {
    lookup *op = state;
    if (op->dtype != TD_INT8 && op->dtype != TD_UINT8)
        return td_fail(error, TD_INVALID_ARGUMENT, "dtype: expected int8 or uint8");
    for (size_t i = 0; i < ENTRIES; i++) {
        if (op->table.count != ENTRIES ||
            !(op->table.items[i] >= 0 && op->table.items[i] <= UINT8_MAX))
            return td_fail(error, TD_INVALID_ARGUMENT, "table: expected %d bytes", ENTRIES);
        op->entries[i] = (uint8_t)op->table.items[i];
    }
    plan->results[0].dtype = op->dtype;
    plan_same_shape(plan, &op->x);
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{lookup_block, 20}, LANES, .expands_repeats = true});
    return true;
}

DEFINE_OPERATOR(lookup, lookup, lookup_args, plan_lookup, "Each byte's entry in a table.");
