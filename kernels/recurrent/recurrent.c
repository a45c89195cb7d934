/* lstm, gru and rnn.
 *
 * The inputs of all time steps are multiplied in one GEMM. A step is then the product of the hidden
 * state with the packed recurrent weights, and a cell (cells.h). An item is one direction of a few
 * samples, and takes many steps in each round, so its weights stay in its core's cache. Weights too
 * large for that are cut into blocks of hidden units, each an item, and a round is one step. */
#include "kernels/gemm/pack.h"
#include "kernels/index/indices.h"
#include "kernels/operator.h"
#include "kernels/recurrent/cells.h"
#include "kernels/simd/runs.h"

#include <math.h>

enum {
    UNCUT_BYTES = 512 << 10,      /* of one direction's weights */
    LONE_UNCUT_BYTES = 192 << 10, /* where no other direction occupies a second core */
    BLOCK_BYTES = 256 << 10,
    ROUND_NS = 200000,
    MAX_STAGES = 2,
};

enum { X, WEIGHT_IH, WEIGHT_HH, BIAS, LENGTHS, H0, C0, PEEPHOLES };

/* A product with the weights of some gates, and the cell that follows it. */
typedef struct {
    range gates;
    cell_function *cell;
} stage;

struct recurrent {
    td_tensor x, weight_ih, weight_hh, bias, lengths, h0, c0, peepholes;
    bool reverse, onnx_order, input_forget, reset_before;
    int nonlinearity;
    double clip;
    number_list activations;

    int64_t steps, batch, directions, gates, hidden;
    int64_t columns; /* of the inputs' products */
    struct cell cells[MAX_DIRECTIONS];
    stage stages[MAX_STAGES];
    int64_t stage_count;
    int64_t block_units, blocks, block_samples, round_stages;
    int64_t projected_rows; /* in an item of the inputs' GEMM */
};

/* The workspace has these states, and then the inputs' products. Steps take turns with the first
 * two. Each has a row for each direction and sample, padded to whole blocks. */
enum { EVEN_H, ODD_H, CELL_STATE, RESET_H, STATES };

static int64_t state_stride(const struct recurrent *op) {
    return round_up(op->blocks * op->block_units, LINE_ELEMENTS);
}

static int64_t state_offset(const struct recurrent *op, int64_t state, int64_t row) {
    return (state * op->directions * op->batch + row) * state_stride(op);
}

static element *state_at(const struct recurrent *op, const struct work *work, int64_t state,
                         int64_t row) {
    return (element *)work->workspace + state_offset(op, state, row);
}

/* Each stage of each block of each direction has a packed matrix, with one gate after another. */
static element *packed_at(const struct recurrent *op, const struct work *work, int64_t direction,
                          int64_t block, range gates) {
    int64_t gates_before = (direction * op->blocks + block) * op->gates + gates.first;
    return (element *)work->packed + gates_before * op->block_units * op->hidden;
}

/* An item is one vector of columns. */
static void pack_recurrent(const void *state, const struct work *work) {
    const struct recurrent *op = state;
    const int64_t hidden = op->hidden, units = op->block_units;
    for (int64_t item = work->first; item < work->last; item++) {
        int64_t unit = item * LANES % units, gate = item * LANES / units % op->gates;
        int64_t block = item * LANES / units / op->gates % op->blocks;
        int64_t direction = item * LANES / units / op->gates / op->blocks;
        range gates = op->stages[gate >= op->stages[0].gates.last].gates;
        int64_t column = (gate - gates.first) * units + unit, panel = column / NR * NR;
        int64_t width = smaller(length_of(gates) * units - panel, NR);
        element *to = packed_at(op, work, direction, block, gates) + panel * hidden + column % NR;
        matrix weights = {(const element *)work->inputs[WEIGHT_HH] +
                              (direction * op->gates + gate) * hidden * hidden,
                          hidden, hidden, 1, hidden};
        range taken = block_of((block * units + unit) / LANES, LANES, hidden);
        matrix part = matrix_block(weights, (range){0, hidden}, taken);
        if (part.columns > 0)
            pack_panel(to, width, &part);
        for (int64_t k = 0; part.columns == 0 && k < hidden; k++)
            vec_store(to + k * width, vec_splat(0));
    }
}

/* An item is a block of rows by NC columns. */
static void project_inputs(const void *state, const struct work *work) {
    const struct recurrent *op = state;
    const int64_t size = op->x.shape[2], across = divide_up(op->columns, NC);
    const matrix weights = {work->inputs[WEIGHT_IH], size, op->columns, 1, size};
    for (int64_t item = work->first; item < work->last; item++) {
        range rows = block_of(item / across, op->projected_rows, op->steps * op->batch);
        range columns = block_of(item % across, NC, op->columns), k = {0, 0};
        element *c = state_at(op, work, STATES, 0) + rows.first * op->columns + columns.first;
        do {
            k = next_block(k, KC, (range){0, size});
            matrix part = matrix_block(weights, k, columns);
            gemm_a a = {(const element *)work->inputs[X] + rows.first * size + k.first, size, 1};
            gemm_b b = scratch_b(work->scratch, part.rows);
            pack_b(b, &part);
            gemm(&(struct gemm){length_of(rows), part.columns, part.rows, a, .b = b, .c = c,
                                .c_stride = op->columns, .accumulate = k.first > 0});
        } while (k.last < size);
    }
}

static int64_t length_at(const struct recurrent *op, const struct work *work, int64_t sample) {
    return op->lengths.dtype ? read_integer(work->inputs[LENGTHS], op->lengths.dtype, sample)
                             : op->steps;
}

/* The items of this phase and of the last are the rows of a state. As in ONNX Runtime, a sequence
 * whose length is 0 ends with states of 0. */
static void start_states(const void *state, const struct work *work) {
    const struct recurrent *op = state;
    for (int64_t row = work->first; row < work->last; row++) {
        int64_t length = length_at(op, work, row % op->batch);
        if (length < 0 || length > op->steps)
            td_error_set(work->error, TD_INVALID_ARGUMENT,
                         "lengths: expected 0 to %" PRId64 ", got %" PRId64, op->steps, length);
        for (int i = 0; i < STATES; i++)
            fill_run(state_at(op, work, i, row), 0, state_stride(op));
        if (length == 0 && op->lengths.dtype)
            continue;
        if (op->h0.dtype)
            copy_run(state_at(op, work, EVEN_H, row),
                     (const element *)work->inputs[H0] + row * op->hidden, op->hidden);
        if (op->c0.dtype)
            copy_run(state_at(op, work, CELL_STATE, row),
                     (const element *)work->inputs[C0] + row * op->hidden, op->hidden);
    }
}

static void give_states(const void *state, const struct work *work) {
    const struct recurrent *op = state;
    for (int64_t row = work->first; row < work->last; row++) {
        copy_run((element *)work->results[1] + row * op->hidden,
                 state_at(op, work, op->steps % 2, row), op->hidden);
        if (op->gates == LSTM_GATES)
            copy_run((element *)work->results[2] + row * op->hidden,
                     state_at(op, work, CELL_STATE, row), op->hidden);
    }
}

struct item {
    int64_t direction, block;
    range samples, units;
};

/* Runs the cells of one stage on the products in scratch. Beyond its length, a sample keeps its
 * states and gives 0. */
static void run_cells(const struct recurrent *op, const struct work *work, const struct item *item,
                      int64_t step, int64_t number) {
    const int64_t hidden = op->hidden, gates = op->gates, unit = item->units.first;
    const int64_t direction = item->direction;
    const int64_t time = op->reverse || direction > 0 ? op->steps - 1 - step : step;
    const element *x = op->weight_ih.dtype ? state_at(op, work, STATES, 0) : work->inputs[X];
    const int64_t written = number + 1 < op->stage_count ? RESET_H : (step + 1) % 2;
    struct units units = {length_of(item->units), .sums = work->scratch};
    if (op->bias.dtype)
        units.bias = (const element *)work->inputs[BIAS] + direction * 2 * gates * hidden + unit;
    if (op->peepholes.dtype)
        units.peepholes = (const element *)work->inputs[PEEPHOLES] + direction * 3 * hidden + unit;
    for (int64_t sample = item->samples.first; sample < item->samples.last; sample++) {
        int64_t row = direction * op->batch + sample;
        int64_t place = (time * op->batch + sample) * op->directions + direction;
        units.x = x + place * gates * hidden + unit;
        units.y = (element *)work->output + place * hidden + unit;
        units.h = state_at(op, work, step % 2, row) + unit;
        units.next_h = state_at(op, work, written, row) + unit;
        units.c = state_at(op, work, CELL_STATE, row) + unit;
        if (time < length_at(op, work, sample)) {
            op->stages[number].cell(&op->cells[direction], &units);
        } else {
            copy_run(units.next_h, units.h, units.count);
            fill_run(units.y, 0, units.count);
        }
        units.sums += gates * op->block_units;
    }
}

static void run_stage(const struct recurrent *op, const struct work *work, const struct item *item,
                      int64_t step, int64_t number) {
    range gates = op->stages[number].gates;
    int64_t row = item->direction * op->batch + item->samples.first;
    int64_t columns = length_of(gates) * op->block_units;
    const element *weights = packed_at(op, work, item->direction, item->block, gates);
    gemm(&(struct gemm){
        length_of(item->samples),
        columns,
        op->hidden,
        {state_at(op, work, number > 0 ? RESET_H : step % 2, row), state_stride(op), 1},
        .b = packed_b(weights, op->hidden, columns, 0, 0),
        .c = (element *)work->scratch + gates.first * op->block_units,
        .c_stride = op->gates * op->block_units});
    run_cells(op, work, item, step, number);
}

static void run_steps(const void *state, const struct work *work) {
    const struct recurrent *op = state;
    const int64_t groups = divide_up(op->batch, op->block_samples);
    range stages = block_of(work->round, op->round_stages, op->steps * op->stage_count);
    for (int64_t i = work->first; i < work->last; i++) {
        struct item item = {i / groups / op->blocks, i / groups % op->blocks,
                            block_of(i % groups, op->block_samples, op->batch)};
        item.units = block_of(item.block, op->block_units, op->hidden);
        for (int64_t at = stages.first; at < stages.last; at++)
            run_stage(op, work, &item, at / op->stage_count, at % op->stage_count);
    }
}

/* Planning. */

/* An optional argument is [directions, axes...]. With one direction, that axis may be left out. */
static bool require_per_direction(const struct recurrent *op, const char *name,
                                  const td_tensor *given, integers axes, td_error *error) {
    int leading = op->directions > 1 || given->rank > axes.count;
    td_tensor expected = {.rank = leading + axes.count, .shape = {op->directions}};
    memcpy(expected.shape + leading, axes.items, (size_t)axes.count * sizeof *axes.items);
    return !given->dtype || require_shape(name, given, &expected, error);
}

static bool check_shapes(struct recurrent *op, td_error *error) {
    if (op->x.rank != 3)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected [steps, batch, features], got %s",
                       td_shape_phrase(&op->x).string);
    op->steps = op->x.shape[0];
    op->batch = op->x.shape[1];
    op->directions = op->weight_hh.rank > 2 && op->weight_hh.shape[0] == 2 ? 2 : 1;
    op->hidden = plane_size(&op->weight_hh).width;
    const int64_t rows = op->gates * op->hidden, size = op->x.shape[2];
    const integers states = {2, {op->batch, op->hidden}};
    op->columns = op->directions * rows;
    if (op->reverse && op->directions > 1)
        return td_fail(error, TD_INVALID_ARGUMENT, "reverse: the weights have both directions");
    return require_per_direction(op, "weight_hh", &op->weight_hh, (integers){2, {rows, op->hidden}},
                                 error) &&
           require_per_direction(op, "weight_ih", &op->weight_ih, (integers){2, {rows, size}},
                                 error) &&
           require_per_direction(op, "bias", &op->bias, (integers){1, {2 * rows}}, error) &&
           require_per_direction(op, "h0", &op->h0, states, error) &&
           require_per_direction(op, "c0", &op->c0, states, error) &&
           require_per_direction(op, "peepholes", &op->peepholes, (integers){1, {3 * op->hidden}},
                                 error) &&
           (op->weight_ih.dtype ||
            require_shape("x", &op->x, &(td_tensor){0, 3, {op->steps, op->batch, op->columns}},
                          error)) &&
           (!op->lengths.dtype ||
            (require_integers("lengths", &op->lengths, error) &&
             require_shape("lengths", &op->lengths, &(td_tensor){0, 1, {op->batch}}, error)));
}

static bool plan_results(const struct recurrent *op, op_plan *plan, td_error *error) {
    for (size_t i = 1; i < plan->result_count; i++) {
        plan->results[i] = (td_tensor){op->x.dtype, 3, {op->directions, op->batch, op->hidden}};
        if (!td_tensor_check(&plan->results[i], error))
            return false;
    }
    return plan_shape(plan, &op->x, 2, (integers){1, {op->directions * op->hidden}}, error);
}

static bool plan_cell(struct recurrent *op, int64_t direction, td_error *error) {
    static const int64_t onnx_places[][LSTM_GATES] = {
        [GRU_GATES] = {1, 0, 2}, [LSTM_GATES] = {0, 2, 3, 1}};
    const int64_t functions = op->gates == RNN_GATES ? 1 : op->gates - 1;
    if (op->activations.count &&
        (int64_t)op->activations.count != op->directions * functions * ACTIVATION_NUMBERS)
        return td_fail(error, TD_INVALID_ARGUMENT, "activations: expected %" PRId64 " functions",
                       op->directions * functions);
    struct cell *cell = &op->cells[direction];
    *cell = (struct cell){op->gates, op->hidden, op->block_units, .input_forget = op->input_forget,
                          .clip = (element)(op->clip > 0 ? op->clip : INFINITY)};
    cell->is_usual = isinf(cell->clip) && !op->peepholes.dtype;
    for (int64_t gate = 0; gate < op->gates; gate++)
        cell->place[gate] = op->onnx_order ? onnx_places[op->gates][gate] : gate;
    for (int64_t i = 0; i < functions; i++) {
        gate_function usual = i == 0 && op->gates != RNN_GATES ? GATE_Sigmoid : GATE_Tanh;
        cell->activations[i] = (gate_activation){op->nonlinearity ? GATE_Relu : usual};
        if (op->activations.count) {
            const double *given =
                op->activations.items + (direction * functions + i) * ACTIVATION_NUMBERS;
            cell->activations[i] =
                (gate_activation){(gate_function)fmin(fmax(given[0], 0), GATE_FUNCTION_COUNT),
                                  (element)given[1], (element)given[2]};
        }
        cell->is_usual &= cell->activations[i].function == usual;
    }
    return true;
}

/* The blocks follow from the weights' shape alone, so all calls share one packing. */
static void cut_units(struct recurrent *op) {
    int64_t vector_bytes = op->gates * op->hidden * VECTOR_BYTES;
    int64_t vectors = divide_up(op->hidden, LANES);
    if (capped_product(vectors, vector_bytes) >
        (op->directions > 1 ? UNCUT_BYTES : LONE_UNCUT_BYTES))
        vectors =
            even_block_size(vectors, clamp(BLOCK_BYTES / vector_bytes, 1, divide_up(vectors, 2)));
    op->block_units = vectors * LANES;
    op->blocks = divide_up(op->hidden, op->block_units);
}

static void plan_packing(const struct recurrent *op, op_plan *plan) {
    const uint64_t key = UINT64_C(0x726e6e) << 32;
    int64_t vectors = op->directions * op->blocks * op->gates * op->block_units / LANES;
    plan->packed.source = &op->weight_hh;
    plan->packed.key = key + (uint64_t)(op->gates * MAX_STAGES + op->stage_count);
    plan->packed.bytes = vectors * op->hidden * VECTOR_BYTES;
    plan_phase(plan, pack_recurrent, vectors, (double)op->hidden * PACK_VECTOR_NS);
}

static void plan_projection(struct recurrent *op, op_plan *plan) {
    int64_t rows = op->steps * op->batch, size = op->x.shape[2], columns = smaller(op->columns, NC);
    int64_t affordable = (int64_t)(2 * ROUND_NS / gemm_ns(MR, columns, size)) * MR;
    op->projected_rows = even_block_size(rows, clamp(affordable, MR, MC));
    plan->workspace_bytes += capped_product(rows, op->columns) * ELEMENT_BYTES;
    plan->flops += 2 * (double)rows * (double)op->columns * (double)size;
    plan_phase(plan, project_inputs,
               divide_up(rows, op->projected_rows) * divide_up(op->columns, NC),
               gemm_ns(op->projected_rows, columns, size));
}

static bool plan_steps(struct recurrent *op, op_plan *plan, td_error *error) {
    const double cell_ns = 4; /* for one vector of one gate */
    int64_t columns = op->gates * op->block_units, stages = op->steps * op->stage_count;
    int64_t most =
        op->blocks > 1 ? 4 * (int64_t)MR : smaller(MR, divide_up(op->batch * op->directions, 2));
    op->block_samples = even_block_size(op->batch, most);
    double step_ns = gemm_ns(op->block_samples, columns, op->hidden) +
                     cell_ns * (double)(op->block_samples * divide_up(columns, LANES));
    double stage_ns = step_ns / (double)op->stage_count;
    op->round_stages = op->blocks > 1 ? 1 : clamp((int64_t)(ROUND_NS / stage_ns), 1, stages);
    plan->flops += 2 * (double)(op->steps * op->batch) * (double)op->columns * (double)op->hidden;
    int64_t items = op->directions * op->blocks * divide_up(op->batch, op->block_samples);
    return plan_rounds(plan,
                       (op_phase){run_steps, items, stage_ns * (double)op->round_stages,
                                  divide_up(stages, op->round_stages)},
                       error);
}

static bool plan_recurrent(struct recurrent *op, int64_t gates, cell_function *cell, op_plan *plan,
                           td_error *error) {
    op->gates = gates;
    op->stage_count = op->reset_before ? 2 : 1;
    op->stages[0] = (stage){{0, op->reset_before ? NEW_GATE : gates}, cell};
    op->stages[1] = (stage){{NEW_GATE, GRU_GATES}, gru_update_cell};
    if (!check_shapes(op, error) || !plan_results(op, plan, error))
        return false;
    if (td_tensor_count(&plan->results[1]) == 0)
        return true;
    cut_units(op);
    for (int64_t direction = 0; direction < op->directions; direction++) {
        if (!plan_cell(op, direction, error))
            return false;
    }
    int64_t rows = op->directions * op->batch;
    double row_ns = 20 + 0.1 * ELEMENT_BYTES * (double)op->hidden;
    plan->workspace_bytes = state_offset(op, STATES, 0) * ELEMENT_BYTES;
    plan_packing(op, plan);
    plan_phase(plan, start_states, rows, row_ns);
    if (op->steps > 0 && op->weight_ih.dtype)
        plan_projection(op, plan);
    if (op->steps > 0 && !plan_steps(op, plan, error))
        return false;
    plan_phase(plan, give_states, rows, row_ns);
    return true;
}

/* The operators. */

#define OPTIONAL_TENSOR(field, ...) ARG(struct recurrent, field, ARG_TENSOR, __VA_ARGS__, OPTIONAL)
#define INTERNAL_ARG(field, ...) ARG(struct recurrent, field, __VA_ARGS__, .internal = true)

/* clang-format off */
#define TENSOR_ARGS(rows)                                                                          \
    TENSOR_ARG(struct recurrent, x, "the sequences, [steps, batch, features]"),                    \
    OPTIONAL_TENSOR(weight_ih, "[" rows ", features]; without it, x holds the products already"),  \
    PLANES_ARG(struct recurrent, weight_hh,                                                        \
               "[" rows ", H]; a first axis of 2 on all weights makes it bidirectional"),          \
    OPTIONAL_TENSOR(bias, "bias_ih and then bias_hh, [2 * " rows "]"),                             \
    OPTIONAL_TENSOR(lengths, "the steps of each sequence, [batch]", .any_dtype = true),            \
    OPTIONAL_TENSOR(h0, "the first hidden state, [directions, batch, H]")
#define OTHER_ARGS                                                                                 \
    ARG(struct recurrent, reverse, ARG_BOOL, "whether a single direction runs backwards"),         \
    INTERNAL_ARG(onnx_order, ARG_BOOL, "whether the gates are in ONNX's order"),                   \
    INTERNAL_ARG(clip, ARG_FLOAT, "bounds what the gates' activations get", OPTIONAL),             \
    INTERNAL_ARG(activations, ARG_NUMBERS, "see activations.h", OPTIONAL)
/* clang-format on */

static const arg_spec lstm_args[] = {
    TENSOR_ARGS("4 * H"),
    OPTIONAL_TENSOR(c0, "the first cell state, likewise"),
    OPTIONAL_TENSOR(peepholes, "[directions, 3 * H]", .internal = true),
    OTHER_ARGS,
    INTERNAL_ARG(input_forget, ARG_BOOL, "whether the forget gate is 1 less the input gate"),
};

static bool plan_lstm(void *state, op_plan *plan, td_error *error) {
    return plan_recurrent(state, LSTM_GATES, lstm_cell, plan, error);
}

DEFINE_OPERATOR(lstm, struct recurrent, lstm_args, plan_lstm,
                "One layer of long short-term memory, with PyTorch's weights.",
                RESULTS("output", "h_n", "c_n"));

static const arg_spec gru_args[] = {
    TENSOR_ARGS("3 * H"),
    OTHER_ARGS,
    INTERNAL_ARG(reset_before, ARG_BOOL, "whether the state is reset before its product"),
};

static bool plan_gru(void *state, op_plan *plan, td_error *error) {
    struct recurrent *op = state;
    return plan_recurrent(op, GRU_GATES, op->reset_before ? gru_reset_cell : gru_cell, plan, error);
}

DEFINE_OPERATOR(gru, struct recurrent, gru_args, plan_gru,
                "One layer of gated recurrent units, with PyTorch's weights.",
                RESULTS("output", "h_n"));

static const char *const nonlinearities[] = {"tanh", "relu", NULL};

static const arg_spec rnn_args[] = {
    TENSOR_ARGS("H"),
    ARG(struct recurrent, nonlinearity, ARG_CHOICE, "the activation", .choices = nonlinearities),
    OTHER_ARGS,
};

static bool plan_rnn(void *state, op_plan *plan, td_error *error) {
    return plan_recurrent(state, RNN_GATES, rnn_cell, plan, error);
}

DEFINE_OPERATOR(rnn, struct recurrent, rnn_args, plan_rnn,
                "One layer of Elman's recurrent network, with PyTorch's weights.",
                RESULTS("output", "h_n"));
