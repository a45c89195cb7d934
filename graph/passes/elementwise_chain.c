/* Joins float32 unary and binary operators into one elementwise_chain, which keeps their bits.
 *
 * A group starts with the node that is shown. It takes in the producer of any value that only the
 * group uses, which may be a chain from an earlier node. So it grows toward the graph's inputs, and
 * its members are found in the reverse of an order in which they can run. */
#include "graph/passes/pass.h"
#include "kernels/elementwise/chain.h"
#include "kernels/geometry/broadcast.h"

#include <math.h>
#include <string.h>

struct group {
    struct node *members[MAX_CHAIN_INSTRUCTIONS];
    size_t member_count, instruction_count;
    /* The values that come from outside, and how often the members use each. While a member is
     * being added, there may be too many. */
    struct value *inputs[2 * MAX_ELEMENTWISE_INPUTS];
    size_t uses[2 * MAX_ELEMENTWISE_INPUTS], input_count;
};

static bool is_chain(const struct node *node) {
    return node_is(node, OP_elementwise_chain);
}

/* A bias_add is an add unless it takes its bias in memory order. */
static bool bias_broadcasts(const struct node *node) {
    const td_tensor *bias = &node->inputs[1]->tensor;
    td_tensor aligned;
    td_error unused;
    return align_bias("bias", bias, &node->inputs[0]->tensor, &aligned, &unused) &&
           td_same_shape(&aligned, bias);
}

/* The chain's function for each operator. CHAIN_CONSTANT, which is 0, stands for none. */
static const int functions[OPERATOR_COUNT] = {
#define UNARY(name, ...) [OP_##name] = UNARY_##name,
#include "kernels/elementwise/unary.def"
#define BINARY(name, ...) [OP_##name] = CHAIN_BINARY + BINARY_##name,
#define COMPARISON(...)
#include "kernels/elementwise/binary.def"
    [OP_bias_add] = CHAIN_BINARY + BINARY_add,
};

static bool has_function(const struct node *node) {
    return node->dtype == TD_FLOAT32 && functions[node->op->id] &&
           (!node_is(node, OP_bias_add) || bias_broadcasts(node));
}

/* Whether an input can be a constant of the program. It must not decide the result's rank. */
static bool read_immediate(const struct node *node, size_t index, double *number) {
    if (node->input_count != 2 || is_chain(node))
        return false;
    struct value *input = node->inputs[index], *other = node->inputs[1 - index];
    return !read_scalar(other, number) && read_scalar(input, number) && !isnan(*number) &&
           input->tensor.rank <= other->tensor.rank;
}

static size_t find_input(const struct group *group, const struct value *value) {
    size_t place = 0;
    while (place < group->input_count && group->inputs[place] != value)
        place++;
    return place;
}

/* Returns false, and leaves the group as it was, if the chain would be too large. */
static bool add_member(struct group *group, struct node *node) {
    struct group grown = *group;
    size_t place = find_input(&grown, node->results[0]);
    if (place < grown.input_count) {
        grown.inputs[place] = grown.inputs[--grown.input_count];
        grown.uses[place] = grown.uses[grown.input_count];
    }
    grown.instruction_count +=
        is_chain(node) ? node_attribute(node, "program").list.count / INSTRUCTION_NUMBERS : 1;
    for (size_t i = 0; i < node->input_count; i++) {
        if (read_immediate(node, i, &(double){0})) {
            grown.instruction_count++;
            continue;
        }
        place = find_input(&grown, node->inputs[i]);
        if (place == grown.input_count) {
            grown.inputs[grown.input_count++] = node->inputs[i];
            grown.uses[place] = 0;
        }
        grown.uses[place]++;
    }
    if (grown.input_count > MAX_ELEMENTWISE_INPUTS ||
        grown.instruction_count > MAX_CHAIN_INSTRUCTIONS)
        return false;
    grown.members[grown.member_count++] = node;
    *group = grown;
    return true;
}

/* A value that is broadcast stays outside, as the chain would compute it again for each use. */
static bool can_join(const struct group *group, size_t place) {
    const struct value *value = group->inputs[place];
    const struct node *node = value->node, *last = group->members[0];
    return node && value->uses == group->uses[place] &&
           td_tensor_count(&value->tensor) == td_tensor_count(&last->results[0]->tensor) &&
           node->origin.relaxed_order == last->origin.relaxed_order &&
           (is_chain(node) || has_function(node));
}

/* Outside models, an operator can take its input plane by plane from the step before it. A chain
 * cannot, and would make that step write its whole result. */
static bool breaks_plane_fusion(const struct group *group) {
    for (size_t i = 0; i < group->input_count; i++) {
        const struct value *value = group->inputs[i];
        if (node_has_trait(value->node, PLANEWISE) && value->uses == group->uses[i] &&
            td_tensor_count(&value->tensor) ==
                td_tensor_count(&group->members[0]->results[0]->tensor))
            return true;
    }
    return false;
}

/* Writing the program. */

struct chain_program {
    const struct group *group;
    double numbers[MAX_CHAIN_INSTRUCTIONS * INSTRUCTION_NUMBERS];
    size_t count;
    size_t member_values[MAX_CHAIN_INSTRUCTIONS]; /* the number of each member's result */
};

/* Returns the number of the instruction's value. */
static size_t append(struct chain_program *program, int function, size_t a, size_t b, double alpha,
                     double beta) {
    const double numbers[INSTRUCTION_NUMBERS] = {function, (double)a, (double)b, alpha, beta};
    memcpy(program->numbers + program->count * INSTRUCTION_NUMBERS, numbers, sizeof numbers);
    return program->group->input_count + program->count++;
}

static size_t number_of(const struct chain_program *program, const struct value *value) {
    for (size_t i = 0; i < program->group->member_count; i++) {
        if (program->group->members[i] == value->node)
            return program->member_values[i];
    }
    return find_input(program->group, value);
}

/* The arguments after the tensors. bias_add has none, and stands for an add with a scale of 1. */
static double parameter_of(const struct node *node, size_t index) {
    const schema *known = operator_schema(node->op);
    size_t place = node->input_count + index;
    return place < known->count ? node_number(node, known->args[place].name) : 1;
}

static size_t append_operator(struct chain_program *program, const struct node *node) {
    size_t operands[2] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        double constant;
        operands[i] = read_immediate(node, i, &constant)
                          ? append(program, CHAIN_CONSTANT, 0, 0, constant, 0)
                          : number_of(program, node->inputs[i]);
    }
    return append(program, functions[node->op->id], operands[0], operands[node->input_count > 1],
                  parameter_of(node, 0), parameter_of(node, 1));
}

static size_t append_chain(struct chain_program *program, const struct node *node) {
    size_t renumbered[MAX_ELEMENTWISE_INPUTS + MAX_CHAIN_INSTRUCTIONS] = {0}, count = 0;
    for (; count < node->input_count; count++)
        renumbered[count] = number_of(program, node->inputs[count]);
    attribute list = node_attribute(node, "program");
    for (size_t i = 0; i < list.list.count; i += INSTRUCTION_NUMBERS) {
        const double *old = list.list.items + i;
        renumbered[count++] =
            append(program, (int)old[CHAIN_FUNCTION], renumbered[(size_t)old[CHAIN_A]],
                   renumbered[(size_t)old[CHAIN_B]], old[CHAIN_ALPHA], old[CHAIN_BETA]);
    }
    return renumbered[count - 1];
}

void elementwise_chain_pass(struct graph *graph, struct node *node) {
    if (!has_function(node))
        return;
    struct group group = {0};
    add_member(&group, node);
    for (size_t place = 0; place < group.input_count;) {
        bool joined = can_join(&group, place) && add_member(&group, group.inputs[place]->node);
        place = joined ? 0 : place + 1;
    }
    if (group.member_count < 2 || (!node->origin.relaxed_order && breaks_plane_fusion(&group)))
        return;
    struct chain_program program = {&group};
    for (size_t i = group.member_count; i-- > 0;) {
        const struct node *member = group.members[i];
        program.member_values[i] =
            is_chain(member) ? append_chain(&program, member) : append_operator(&program, member);
    }
    struct node *chain = graph_add(
        graph, &operator_table[OP_elementwise_chain],
        ARGS(WITH_VALUES("tensors", group.inputs, group.input_count),
             WITH_NUMBERS("program", program.numbers, program.count * INSTRUCTION_NUMBERS)));
    replace_value(graph, node->results[0], chain ? chain->results[0] : NULL);
}
