/* Runs the loops of several operators, one after another, on each piece of a block. A piece is so
 * small that the values between the loops stay in L1, each in a buffer of the thread's scratch. */
#include "kernels/elementwise/chain.h"
#include "kernels/elementwise/traversal.h"
#include "kernels/geometry/broadcast.h"
#include "kernels/operator.h"

enum {
    BUFFER_ELEMENTS = 1024,
    BUFFER_STRIDE =
        BUFFER_ELEMENTS + LANES, /* so that two buffers do not meet in the same cache sets */
    MAX_VALUES = MAX_ELEMENTWISE_INPUTS + MAX_CHAIN_INSTRUCTIONS,
};

struct instruction {
    block_function *loop; /* NULL for a constant */
    double alpha, beta;
    int a, b, buffer;
};

typedef struct {
    struct elementwise elementwise;
    input_list tensors;
    number_list program;
    int count;
    struct instruction instructions[MAX_CHAIN_INSTRUCTIONS];
} elementwise_chain;

static const arg_spec elementwise_chain_args[] = {
    ARG(elementwise_chain, tensors, ARG_TENSORS, "the inputs, which broadcast", REQUIRED,
        .strided = true),
    ARG(elementwise_chain, program, ARG_NUMBERS, "the instructions", REQUIRED),
};

/* `values` has the inputs and the constants. The piece's output is the chain's. */
static void run_piece(const elementwise_chain *op, const struct block *piece, block_input *values) {
    block_input operands[2];
    struct block step = {piece->rows, piece->columns, .inputs = operands};
    int64_t buffer_row_stride = round_up(piece->columns, LANES);
    for (int i = 0; i < op->count; i++) {
        const struct instruction *instruction = &op->instructions[i];
        if (!instruction->loop)
            continue;
        bool is_last = i == op->count - 1;
        element *buffer = (element *)piece->scratch + (int64_t)instruction->buffer * BUFFER_STRIDE;
        operands[0] = values[instruction->a];
        operands[1] = values[instruction->b];
        step.output = is_last ? piece->output : buffer;
        step.output_stride = is_last ? piece->output_stride : buffer_row_stride;
        step.alpha = instruction->alpha;
        step.beta = instruction->beta;
        instruction->loop(&step);
        values[op->tensors.count + (size_t)i] = (block_input){buffer, buffer_row_stride};
    }
}

static void chain_block(const struct block *block) {
    const elementwise_chain *op = block->state;
    block_input values[MAX_VALUES];
    float constants[MAX_CHAIN_INSTRUCTIONS];
    for (int i = 0; i < op->count; i++) {
        constants[i] = (float)op->instructions[i].alpha;
        values[op->tensors.count + (size_t)i] = (block_input){&constants[i], .repeats = true};
    }
    struct block piece = *block;
    int64_t max_rows = larger(BUFFER_ELEMENTS / round_up(block->columns, LANES), 1);
    for (int64_t row = 0; row < block->rows; row += max_rows) {
        piece.rows = smaller(max_rows, block->rows - row);
        for (int64_t column = 0; column < block->columns; column += BUFFER_ELEMENTS) {
            piece.columns = smaller(BUFFER_ELEMENTS, block->columns - column);
            piece.output = (element *)block->output + row * block->output_stride + column;
            for (size_t i = 0; i < op->tensors.count; i++) {
                values[i] = block->inputs[i];
                values[i].data = (const element *)values[i].data + row * values[i].row_stride +
                                 (values[i].repeats ? 0 : column);
            }
            run_piece(op, &piece, values);
        }
    }
}

static bool is_index_below(double number, int count) {
    return number >= 0 && number < count && number == (int)number;
}

/* Reads the program, and adds up the cost of its loops. */
static bool read_instructions(elementwise_chain *op, int *cost) {
    size_t count = op->program.count / INSTRUCTION_NUMBERS;
    if (count == 0 || count > MAX_CHAIN_INSTRUCTIONS || op->program.count % INSTRUCTION_NUMBERS)
        return false;
    for (; op->count < (int)count; op->count++) {
        const double *numbers = op->program.items + (size_t)op->count * INSTRUCTION_NUMBERS;
        int known = (int)op->tensors.count + op->count;
        if (!is_index_below(numbers[CHAIN_FUNCTION], CHAIN_BINARY + BINARY_COUNT) ||
            !is_index_below(numbers[CHAIN_A], known) || !is_index_below(numbers[CHAIN_B], known))
            return false;
        int function = (int)numbers[CHAIN_FUNCTION];
        compiled_loop loop = function < CHAIN_BINARY
                                 ? unary_loop((unary_function)function)
                                 : binary_loop((binary_function)(function - CHAIN_BINARY));
        op->instructions[op->count] =
            (struct instruction){loop.run, numbers[CHAIN_ALPHA], numbers[CHAIN_BETA],
                                 (int)numbers[CHAIN_A], (int)numbers[CHAIN_B]};
        *cost += loop.run ? loop.cost + 3 : 0;
    }
    return op->instructions[count - 1].loop != NULL;
}

/* Each value takes the first buffer that is free, which may be that of an operand's last use. */
static void assign_buffers(elementwise_chain *op) {
    int last_uses[MAX_VALUES] = {0}, free_from[MAX_CHAIN_INSTRUCTIONS] = {0};
    for (int i = 0; i < op->count; i++)
        last_uses[op->instructions[i].a] = last_uses[op->instructions[i].b] = i;
    for (int i = 0; i < op->count; i++) {
        struct instruction *instruction = &op->instructions[i];
        if (!instruction->loop)
            continue;
        while (free_from[instruction->buffer] > i)
            instruction->buffer++;
        free_from[instruction->buffer] = last_uses[op->tensors.count + (size_t)i];
    }
}

static bool plan_elementwise_chain(void *state, op_plan *plan, td_error *error) {
    elementwise_chain *op = state;
    if (op->tensors.count > MAX_ELEMENTWISE_INPUTS)
        return td_fail(error, TD_INVALID_ARGUMENT, "tensors: expected at most %d, got %zu",
                       MAX_ELEMENTWISE_INPUTS, op->tensors.count);
    int cost = 0;
    if (!read_instructions(op, &cost))
        return td_fail(error, TD_INVALID_ARGUMENT, "program: expected 1 to %d valid instructions",
                       MAX_CHAIN_INSTRUCTIONS);
    assign_buffers(op);
    for (size_t i = 0; i < op->tensors.count; i++) {
        if (!plan_broadcast_with(plan, "tensors", &plan->inputs[i].tensor, error))
            return false;
    }
    plan_elementwise(plan, FIRST_MEMBER(op, elementwise),
                     (elementwise_spec){{chain_block, cost}, LANES});
    plan->flops *= op->count;
    return true;
}

DEFINE_OPERATOR(elementwise_chain, elementwise_chain, elementwise_chain_args,
                plan_elementwise_chain,
                "Several unary and binary operators in one pass, with the bits of each.");
