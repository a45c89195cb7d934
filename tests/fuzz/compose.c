#include "tests/fuzz/compose.h"

#include "tests/fuzz/target.h"
#include "tests/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { REMEMBERED = 16, LISTED_TENSORS = 3 };

typedef struct {
    const uint8_t *next, *end;
    int64_t numbers[REMEMBERED];
    size_t number_count;
    td_dtype dtype;
    bool in_model;
    struct graph graph;
    struct value *results[MAX_COMPOSED];
    composition made;
} composer;

static size_t pick(composer *from, size_t among) {
    return from->next < from->end ? *from->next++ % among : 0;
}

static int64_t new_number(composer *from) {
    size_t kind = pick(from, 32), detail = pick(from, 256);
    if (kind < 12)
        return 1 + (int64_t)detail % 4;
    if (kind < 20)
        return (int64_t)detail % 20;
    if (kind < 27)
        return from->numbers[(from->number_count - 1 - detail) % REMEMBERED];
    if (kind < 29)
        return (int64_t)detail;
    if (kind == 29)
        return -(int64_t)detail % 9;
    int64_t extreme = (INT64_C(1) << detail % 41) + (int64_t)detail / 41 % 3 - 1;
    return kind == 31 && detail / 41 >= 3 ? -extreme : extreme;
}

static int64_t pick_number(composer *from) {
    int64_t number = new_number(from);
    return from->numbers[from->number_count++ % REMEMBERED] = number;
}

static integers pick_list(composer *from, size_t count) {
    integers list = {(int)count};
    for (size_t i = 0; i < count; i++)
        list.items[i] = pick_number(from);
    return list;
}

static size_t pick_rank(composer *from) {
    static const uint8_t ranks[] = {4, 4, 4, 4, 4, 3, 3, 3, 2, 2, 2, 1, 1, 0, 5, 8};
    return ranks[pick(from, COUNT_OF(ranks))];
}

static td_dtype pick_dtype(composer *from) {
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_FLOAT32, TD_FLOAT32,
                                      TD_FLOAT64, TD_FLOAT64, TD_UINT8,   TD_UINT8,
                                      TD_INT64,   TD_INT64,   TD_INT32,   TD_BOOL8,
                                      TD_INT8,    TD_INT16,   TD_UINT16,  TD_FLOAT16};
    return dtypes[pick(from, COUNT_OF(dtypes))];
}

/* The daemon refuses a shape beyond the limits before any planner sees it. */
static td_tensor pick_tensor(composer *from, td_dtype dtype) {
    integers shape = pick_list(from, pick_rank(from));
    td_tensor tensor = {dtype, shape.count};
    td_error error;
    for (int i = 0; i < shape.count; i++) {
        tensor.shape[i] = shape.items[i];
        if (tensor.shape[i] < 0 || !td_tensor_check(&tensor, &error))
            tensor.shape[i] = 1;
    }
    return tensor;
}

/* Some strides are zero, negative or huge. The daemon refuses a view that leaves its memory, and so
 * any whose extent overflows; here such a view becomes row-major. */
static const int64_t *pick_strides(composer *from, const td_tensor *tensor) {
    static int64_t storage[MAX_COMPOSED * MAX_ARGS][TD_MAX_RANK];
    static size_t made;
    size_t kind = pick(from, 8);
    if (kind > 2)
        return NULL;
    view layout =
        kind == 0 && tensor->rank >= 3 ? view_channels_last(tensor) : view_row_major(tensor);
    int64_t reach = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (kind > 0 && pick(from, 2))
            layout.strides[axis] = pick(from, 2) ? pick_number(from) : -layout.strides[axis];
        reach += capped_product(llabs(layout.strides[axis]), tensor->shape[axis]);
    }
    return reach > TD_MAX_COUNT
               ? NULL
               : memcpy(storage[made++ % COUNT_OF(storage)], layout.strides, sizeof *storage);
}

static argument new_tensor(composer *from, const arg_spec *spec) {
    td_dtype dtype = spec->any_dtype ? pick_dtype(from) : spec->dtype ?: from->dtype;
    td_tensor tensor = pick_tensor(from, dtype);
    return view_arg(spec->name, tensor, pick_strides(from, &tensor));
}

static argument new_tensors(composer *from, const arg_spec *spec) {
    static td_tensor storage[2 * MAX_COMPOSED][LISTED_TENSORS];
    static size_t made;
    td_tensor *tensors = storage[made++ % COUNT_OF(storage)];
    size_t count = 1 + pick(from, LISTED_TENSORS);
    for (size_t i = 0; i < count; i++)
        tensors[i] = i > 0 && pick(from, 4) ? tensors[0] : pick_tensor(from, from->dtype);
    return tensors_arg(spec->name, tensors, count);
}

static argument new_argument(composer *from, const arg_spec *spec) {
    static const double reals[] = {1, 0, -0.5, 3, 255, 256, 1e-320, 1e39, -1e308, INFINITY, NAN};
    size_t choices = 0;
    switch (spec->type) {
    case ARG_TENSOR:
        return new_tensor(from, spec);
    case ARG_TENSORS:
        return new_tensors(from, spec);
    case ARG_FLOAT:
    case ARG_SCALAR:
        return number_arg(spec->name, reals[pick(from, COUNT_OF(reals))]);
    case ARG_BOOL:
        return bool_arg(spec->name, pick(from, 2));
    case ARG_PAIR:
    case ARG_PADS:
        if (pick(from, 2))
            return list_arg(spec->name, pick_list(from, spec->type == ARG_PAIR ? 2 : 4));
        break;
    case ARG_LIST:
    case ARG_NUMBERS:
        return list_arg(spec->name, pick_list(from, pick_rank(from)));
    case ARG_CHOICE:
        while (spec->choices[++choices])
            continue;
        return text_arg(spec->name, spec->choices[pick(from, choices)]);
    case ARG_DTYPE:
        return text_arg(spec->name, td_dtype_name(pick_dtype(from)));
    default:
        break;
    }
    return integer_arg(spec->name, pick_number(from));
}

static td_tensor tensor_in(const composer *from, const argument *arg) {
    return arg->kind == GIVEN_RESULT ? from->results[arg->step]->tensor : arg->tensor;
}

/* The shape, or the size of a plane, of one of the first arguments of `earlier`. */
static bool borrow_shape(composer *from, const call *earlier, const arg_spec *spec, argument *arg) {
    const argument *lender = &earlier->args[pick(from, 2) % earlier->count];
    if (lender->kind != GIVEN_TENSOR && lender->kind != GIVEN_RESULT)
        return false;
    td_tensor tensor = tensor_in(from, lender);
    integers axes = {spec->type == ARG_PAIR && tensor.rank > 2 ? 2 : tensor.rank};
    memcpy(axes.items, tensor.shape + tensor.rank - axes.count,
           (size_t)axes.count * sizeof *axes.items);
    *arg = list_arg(spec->name, axes);
    return true;
}

/* Takes an argument from the call before, or returns false. One that that call could have had and
 * lacks stays absent. */
static bool borrow(composer *from, const arg_spec *spec, call *next) {
    const call *earlier = &from->made.calls[from->made.count - 1];
    size_t way = pick(from, 8);
    td_error error;
    argument arg = result_arg(spec->name, from->made.count - 1);
    bool is_common = schema_place(operator_schema(operator_find(td_text_of(earlier->op))), arg.name,
                                  (const attribute *[MAX_ARGS]){0}, &(size_t){0}, &error);
    if (way == 7)
        return false;
    if (is_common && (spec->type != ARG_TENSOR || way < 3)) {
        for (size_t i = 0; i < earlier->count; i++) {
            if (td_text_is(earlier->args[i].name, spec->name))
                *next = with_arg(*next, earlier->args[i]);
        }
        return true;
    }
    bool is_shape = spec->type == ARG_PAIR || spec->type == ARG_LIST;
    if (spec->type != ARG_TENSOR && !(is_shape && borrow_shape(from, earlier, spec, &arg)))
        return false;
    *next = with_arg(*next, arg);
    return true;
}

/* In the table, an operator's gradients follow it. */
static const operator_row *pick_operator(composer *from) {
    size_t index = pick(from, OPERATOR_COUNT), after = pick(from, 4);
    if (from->made.count == 0 || after >= 2)
        return &operator_table[index];
    const operator_row *last = operator_find(td_text_of(from->made.calls[from->made.count - 1].op));
    return &operator_table[((size_t)(last - operator_table) + 1 + after) % OPERATOR_COUNT];
}

static void try_another_call(composer *from) {
    const operator_row *op = pick_operator(from);
    const schema *known = operator_schema(op);
    call next = {op->name, .in_model = from->in_model};
    for (const arg_spec *spec = known->args; spec < known->args + known->count; spec++) {
        if (from->made.count > 0 && borrow(from, spec, &next))
            continue;
        if (spec->presence == ARG_REQUIRED || pick(from, spec->internal ? 4 : 2) == 1)
            next = with_arg(next, new_argument(from, spec));
    }
    struct node *node = add_call(&from->graph, &next, from->results, NULL, NULL);
    td_code code = from->graph.error.code;
    REQUIRE(node || code == TD_INVALID_ARGUMENT || code == TD_TOO_LARGE || code == TD_UNSUPPORTED);
    if (!node)
        return;
    from->results[from->made.count] = node->results[0];
    from->made.calls[from->made.count++] = next;
}

static void keep_last_alone(composer *from) {
    call last = from->made.calls[from->made.count - 1];
    for (argument *arg = last.args; arg < last.args + last.count; arg++) {
        if (arg->kind == GIVEN_RESULT)
            *arg = (argument){arg->name, GIVEN_TENSOR, .tensor = tensor_in(from, arg)};
    }
    from->made = (composition){{last}, 1};
}

composition compose(const uint8_t *bytes, size_t size) {
    composer from = {bytes, bytes + size};
    graph_init(&from.graph, &heap_allocator, isa_best());
    size_t wanted = 1 + pick(&from, MAX_COMPOSED);
    size_t manner = pick(&from, 4);
    bool alone = manner & 1;
    from.in_model = manner & 2;
    from.dtype = pick_dtype(&from);
    for (size_t tried = 0; tried < wanted; tried++) {
        size_t before = from.made.count;
        try_another_call(&from);
        if (from.made.count == before)
            break;
    }
    if (alone && from.made.count > 1)
        keep_last_alone(&from);
    graph_destroy(&from.graph);
    return from.made;
}

static bool is_small(const composition *made) {
    enum { SMALL_BYTES = 2048 };
    for (const call *step = made->calls; step < made->calls + made->count; step++) {
        for (const argument *arg = step->args; arg < step->args + step->count; arg++) {
            if (arg->kind == GIVEN_TENSOR && td_tensor_bytes(&arg->tensor) > SMALL_BYTES)
                return false;
            for (size_t i = 0; i < arg->count; i++) {
                if (td_tensor_bytes(&arg->tensors[i]) > SMALL_BYTES)
                    return false;
            }
        }
    }
    return true;
}

enum { CHOICES = 160, COUNT_CHOICE = 0, OPERATOR_CHOICE = 3 };

/* Makes the choices from `first` on anew. Sometimes they are all the same after the first few,
 * which gives tensors of one shape, for the operators that need several to agree. */
static void shuffle(uint8_t choices[CHOICES], int64_t first) {
    int64_t varied = random_chance(0.25) ? random_between(1, 8) : CHOICES;
    for (int64_t at = first; at < CHOICES; at++)
        choices[at] = at - first < varied ? (uint8_t)random_between(0, UINT8_MAX) : choices[at - 1];
}

/* Tries single calls at random, and calls that follow `lead`, which is the latest single call. An
 * internal operator may need what chance does not give, such as packed weights. Then the result is
 * empty, and it is left to the fuzzer of models. */
static composition find_example(size_t index, uint8_t lead[CHOICES], uint8_t choices[CHOICES]) {
    enum { TRIES = 100000, INTERNAL_TRIES = 5000 };
    bool is_internal = operator_table[index].traits & INTERNAL;
    for (int tries = 0; tries < (is_internal ? INTERNAL_TRIES : TRIES); tries++) {
        bool follows = random_chance(0.5);
        memcpy(choices, lead, CHOICES);
        shuffle(choices, follows ? random_between(OPERATOR_CHOICE + 1, CHOICES / 2) : 0);
        choices[COUNT_CHOICE] = follows;
        choices[OPERATOR_CHOICE] = follows ? lead[OPERATOR_CHOICE] : (uint8_t)index;
        composition made = compose(choices, CHOICES);
        if (made.count == 0 || made.calls[made.count - 1].op != operator_table[index].name ||
            !is_small(&made))
            continue;
        if (!follows)
            memcpy(lead, choices, CHOICES);
        return made;
    }
    if (!is_internal)
        fail_requirement(operator_table[index].name, __FILE__, __LINE__);
    return (composition){0};
}

void compose_examples(void (*found)(const composition *, const uint8_t *bytes, size_t size)) {
    enum { EACH = 4 };
    uint8_t lead[CHOICES] = {0}, choices[CHOICES];
    for (size_t i = 0; i < (size_t)OPERATOR_COUNT * EACH; i++) {
        composition made = find_example(i / EACH, lead, choices);
        if (made.count > 0)
            found(&made, choices, CHOICES);
    }
}
