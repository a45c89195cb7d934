#include "server/jobs/interpreter.h"

#include "server/plans/subprogram.h"

#include <inttypes.h>
#include <string.h>

/* A setting is part of a plan's key. None that is valid comes near this. */
#define MAX_SETTING_BYTES ((size_t)1 << 20)

union progress {
    struct program *program; /* of a piece, once it has run */
    struct {
        int64_t trips, limit;
    } loop; /* of a head */
};

bool interpreter_start(struct interpreter *interpreter, struct holder *holder, size_t step,
                       size_t model, const size_t *wanted, size_t count, td_error *error) {
    const struct model *whole = holder->request->key.models[model]->model;
    const struct flow *flow = model_flow(whole);
    *interpreter = (struct interpreter){holder, flow, step, model, {holder->arena.allocator}};
    struct arena *arena = &interpreter->arena;
    if (count < flow->outputs.count) {
        bool *needed = take_for_planning(arena, flow->symbol_count, sizeof *needed, error);
        if (!(interpreter->needed = needed))
            return false;
        model_mark_needed(whole, wanted, count, needed);
    }
    if (!(interpreter->progress =
              take_for_planning(arena, flow->instruction_count, sizeof(union progress), error)) ||
        !(interpreter->wanted =
              take_for_planning(arena, flow->most_tensors, sizeof(size_t), error)) ||
        !(interpreter->variables = take_for_planning(
              arena, flow->variable_count + flow->most_tensors, sizeof(struct held_tensor), error)))
        return false;
    interpreter->states = interpreter->variables + flow->variable_count;
    for (size_t i = 0; i < flow->variable_count; i++) {
        const td_tensor *tensor = &flow->variables[i].tensor;
        interpreter->variables[i] = tensor->data ? (struct held_tensor){*tensor} : NO_TENSOR;
    }
    return true;
}

/* Takes the value over. */
static void assign(struct interpreter *interpreter, size_t variable, struct held_tensor value) {
    if (variable == NO_VARIABLE)
        held_replace(interpreter->holder, &value, NO_TENSOR);
    else
        held_replace(interpreter->holder, &interpreter->variables[variable], value);
}

void interpreter_set_input(struct interpreter *interpreter, size_t index,
                           const struct held_tensor *input) {
    assign(interpreter, interpreter->flow->inputs.items[index], held_share(input));
}

const struct held_tensor *interpreter_output(const struct interpreter *interpreter, size_t index) {
    return &interpreter->variables[interpreter->flow->outputs.items[index]];
}

static bool is_needed(const struct interpreter *interpreter, size_t variable) {
    return variable != NO_VARIABLE &&
           (!interpreter->needed ||
            interpreter->needed[interpreter->flow->variables[variable].symbol]);
}

/* Lists in interpreter->wanted the outputs that are needed, and returns their count. */
static size_t list_wanted(struct interpreter *interpreter, const struct instruction *at) {
    size_t count = 0;
    for (size_t i = 0; i < at->outputs.count; i++) {
        if (is_needed(interpreter, at->outputs.items[i]))
            interpreter->wanted[count++] = i;
    }
    return count;
}

/* Lets go of what dies at that instruction, and goes on after it. */
static void pass(struct interpreter *interpreter, size_t place) {
    variable_list dying = interpreter->flow->instructions[place].dying;
    for (size_t i = 0; i < dying.count; i++)
        assign(interpreter, dying.items[i], NO_TENSOR);
    interpreter->next = place + 1;
}

static bool is_dry_run(const struct interpreter *interpreter) {
    return interpreter->holder->request->options->dry_run;
}

static bool refuse_dry_run(const char *label, td_error *error) {
    return td_fail(error, TD_UNSUPPORTED,
                   "dry_run: only the values of %s tell the shapes of the outputs",
                   td_quote(td_text_of(label)).string);
}

static bool check_setting(const model_port *port, const td_tensor *tensor, td_error *error) {
    size_t bytes = td_tensor_bytes(tensor);
    if (bytes > 0 && !tensor->data)
        return refuse_dry_run(port->name, error);
    return bytes <= MAX_SETTING_BYTES ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "%s has the shape %s, where a few lengths, axes or counts are expected",
                   td_quote(td_text_of(port->name)).string, td_shape_phrase(tensor).string);
}

/* In a loop, a piece runs even if it has nothing to give, so that each trip has a job. */
static bool start_piece(struct interpreter *interpreter, const struct instruction *at,
                        struct job **job, td_error *error) {
    struct program **program = &interpreter->progress[interpreter->next].program;
    size_t count = *program ? 0 : list_wanted(interpreter, at);
    if (!*program && count == 0 && !at->is_in_loop) {
        pass(interpreter, interpreter->next);
        return true;
    }
    if (!*program &&
        !(*program = program_of_piece(interpreter->holder->request->key.program, interpreter->step,
                                      at->piece, interpreter->wanted, count, error)))
        return false;
    if (!(*job = held_job_new(interpreter->holder, *program, interpreter->model, error)))
        return false;
    (*job)->is_continuation = interpreter->has_begun;
    interpreter->has_begun = true;
    for (size_t i = 0; i < at->inputs.count; i++) {
        size_t variable = at->inputs.items[i];
        held_give(is_needed(interpreter, variable) ? &interpreter->variables[variable] : &NO_TENSOR,
                  *job, i);
        const model_port *port = &(*program)->piece.ports[i];
        if (port->is_setting && !check_setting(port, &(*job)->key.tensors[i], error))
            return false;
    }
    return true;
}

void interpreter_collect(struct interpreter *interpreter, struct job *job) {
    const struct instruction *at = &interpreter->flow->instructions[interpreter->next];
    const struct program_piece *piece = &job->key.program->piece;
    for (size_t i = 0; i < piece->count; i++)
        assign(interpreter, at->outputs.items[piece->wanted[i]],
               held_result(interpreter->holder, job, i));
    pass(interpreter, interpreter->next);
}

/* Reads a trip count or a condition, and leaves `number` as it is if the loop has none. */
static bool read_control(const struct interpreter *interpreter, const struct instruction *at,
                         size_t index, int64_t *number, td_error *error) {
    if (at->inputs.items[index] == NO_VARIABLE)
        return true;
    const td_tensor *tensor = &interpreter->variables[at->inputs.items[index]].tensor;
    if (td_tensor_count(tensor) != 1)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected one element for its %s, got %s",
                       index == LOOP_COUNT ? "trip count" : "condition",
                       td_shape_phrase(tensor).string);
    union {
        int64_t wide;
        int32_t narrow;
        uint8_t flag;
    } element = {0};
    memcpy(&element, tensor->data, td_dtype_size(tensor->dtype));
    *number = tensor->dtype == TD_INT64   ? element.wide
              : tensor->dtype == TD_INT32 ? element.narrow
                                          : element.flag;
    return true;
}

static bool set_counter(struct interpreter *interpreter, size_t variable, int64_t trips,
                        td_error *error) {
    struct held_tensor counter = {interpreter->flow->variables[variable].tensor};
    if (!held_reserve(interpreter->holder, &counter, sizeof trips, error))
        return false;
    memcpy(counter.block, &trips, sizeof trips);
    assign(interpreter, variable, counter);
    return true;
}

/* The condition of a loop that is given none, in the shape that its body declares. */
static struct held_tensor true_condition(const struct flow *flow, size_t variable) {
    static const uint8_t yes = 1;
    int rank = variable == NO_VARIABLE ? 0 : flow->variables[variable].tensor.rank;
    return (struct held_tensor){{TD_BOOL8, rank, {1}, (void *)&yes}};
}

/* Hands the states at a head or a tail to the next trip, or else to what follows the loop. They
 * may swap places, so all are read first. */
static bool start_trip(struct interpreter *interpreter, const struct instruction *at,
                       size_t head_place, td_error *error) {
    const struct instruction *head = &interpreter->flow->instructions[head_place];
    const union progress *progress = &interpreter->progress[head_place];
    int64_t condition = 1;
    if (!read_control(interpreter, at, LOOP_CONDITION, &condition, error))
        return false;
    bool goes_on = condition && progress->loop.trips < progress->loop.limit;
    variable_list to =
        interpreter->flow->instructions[goes_on ? head_place : head->partner].outputs;
    for (size_t i = LOOP_CONDITION; i < LOOP_STATES + at->state_count; i++)
        interpreter->states[i] = at->inputs.items[i] == NO_VARIABLE
                                     ? true_condition(interpreter->flow, to.items[i])
                                     : held_share(&interpreter->variables[at->inputs.items[i]]);
    for (size_t i = LOOP_CONDITION; i < LOOP_STATES + at->state_count; i++)
        assign(interpreter, to.items[i], interpreter->states[i]);
    if (at == head)
        pass(interpreter, head_place);
    if (!goes_on) {
        pass(interpreter, head->partner);
        return true;
    }
    interpreter->next = head_place + 1;
    return set_counter(interpreter, to.items[LOOP_COUNT], progress->loop.trips, error);
}

static bool enter_loop(struct interpreter *interpreter, const struct instruction *head,
                       td_error *error) {
    size_t place = interpreter->next;
    const struct instruction *tail = &interpreter->flow->instructions[head->partner];
    bool is_taken = list_wanted(interpreter, tail) > 0 &&
                    (head->guard == NO_VARIABLE ||
                     td_tensor_count(&interpreter->variables[head->guard].tensor) > 0);
    for (size_t i = LOOP_STATES; i < tail->outputs.count; i++) {
        size_t variable = tail->outputs.items[i];
        if (variable == NO_VARIABLE)
            continue;
        bool collects = is_taken && i >= LOOP_STATES + head->state_count;
        assign(interpreter, variable,
               collects ? (struct held_tensor){interpreter->flow->variables[variable].tensor}
                        : NO_TENSOR);
    }
    if (!is_taken) {
        pass(interpreter, place);
        pass(interpreter, head->partner);
        return true;
    }
    if (is_dry_run(interpreter))
        return td_fail(error, TD_UNSUPPORTED,
                       "dry_run: only running it tells the shapes of the outputs");
    union progress *progress = &interpreter->progress[place];
    *progress = (union progress){.loop = {0, INT64_MAX}};
    return read_control(interpreter, head, LOOP_COUNT, &progress->loop.limit, error) &&
           start_trip(interpreter, head, place, error);
}

static bool collect_value(struct holder *holder, struct held_tensor *stack, const td_tensor *value,
                          int64_t trips, td_error *error) {
    if (value->rank == TD_MAX_RANK)
        return td_fail(error, TD_UNSUPPORTED, "a rank of %d is over the limit of %d",
                       TD_MAX_RANK + 1, TD_MAX_RANK);
    td_tensor so_far = {value->dtype, value->rank + 1, {trips}};
    memcpy(so_far.shape + 1, value->shape, (size_t)value->rank * sizeof *value->shape);
    if (trips > 0 && !td_same_shape(&so_far, &stack->tensor))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "trip %" PRId64 " gives %s, which does not fit %s", trips,
                       td_shape_phrase(value).string, td_shape_phrase(&stack->tensor).string);
    size_t bytes = td_tensor_bytes(value), used = (size_t)trips * bytes;
    so_far.shape[0]++;
    if (!td_tensor_check(&so_far, error) || !held_reserve(holder, stack, used + bytes, error))
        return false;
    if (bytes > 0)
        memcpy((char *)stack->block + used, value->data, bytes);
    stack->tensor = so_far;
    stack->tensor.data = stack->block;
    return true;
}

static bool end_trip(struct interpreter *interpreter, const struct instruction *tail,
                     td_error *error) {
    int64_t trips = interpreter->progress[tail->partner].loop.trips++;
    for (size_t i = LOOP_STATES + tail->state_count; i < tail->outputs.count; i++) {
        if (is_needed(interpreter, tail->outputs.items[i]) &&
            !collect_value(interpreter->holder, &interpreter->variables[tail->outputs.items[i]],
                           &interpreter->variables[tail->inputs.items[i]].tensor, trips, error))
            return false;
    }
    return start_trip(interpreter, tail, tail->partner, error);
}

bool interpreter_next(struct interpreter *interpreter, struct job **job, td_error *error) {
    *job = NULL;
    while (!*job && interpreter->next < interpreter->flow->instruction_count) {
        const struct instruction *at = &interpreter->flow->instructions[interpreter->next];
        if (at->kind == RUN_PIECE) {
            if (!start_piece(interpreter, at, job, error))
                return false;
        } else if (!(at->kind == LOOP_HEAD ? enter_loop : end_trip)(interpreter, at, error)) {
            td_error_prefix(error, "Loop \"%s\": ", at->label);
            return false;
        }
    }
    return true;
}

void interpreter_clear(struct interpreter *interpreter) {
    const struct flow *flow = interpreter->flow;
    for (size_t i = 0; interpreter->variables && i < flow->variable_count; i++)
        assign(interpreter, i, NO_TENSOR);
    for (size_t i = 0; interpreter->progress && i < flow->instruction_count; i++) {
        if (flow->instructions[i].kind == RUN_PIECE)
            program_release(interpreter->progress[i].program);
    }
    arena_free(&interpreter->arena);
    *interpreter = (struct interpreter){0};
}
