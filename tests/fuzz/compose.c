#include "tests/fuzz/compose.h"

#include "tests/fuzz/target.h"
#include "tests/testing.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

enum { REMEMBERED = 16, LINE_BYTES = 64 << 10 };

typedef struct {
    const uint8_t *next, *end;
    int64_t numbers[REMEMBERED];
    size_t number_count;
    td_dtype dtype;
    pipeline *line;
    composition made;
} composer;

static size_t pick(composer *from, size_t among) {
    return from->next < from->end ? *from->next++ % among : 0;
}

static int64_t new_number(composer *from) {
    size_t kind = pick(from, 32), detail = pick(from, 256);
    if (kind < 12)
        return 1 + (int64_t)detail % 3;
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
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_FLOAT64, TD_UINT8, TD_INT64};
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

static argument new_argument(composer *from, const arg_spec *spec) {
    static const double reals[] = {1, 0, -0.5, 3, 255, 256, 1e-320, 1e39, -1e308, INFINITY, NAN};
    size_t choices = 0;
    switch (spec->type) {
    case ARG_TENSOR:
        return tensor_arg(spec->name, pick_tensor(from, spec->dtype ?: from->dtype));
    case ARG_FLOAT:
        return number_arg(spec->name, reals[pick(from, COUNT_OF(reals))]);
    case ARG_BOOL:
        return bool_arg(spec->name, pick(from, 2));
    case ARG_PAIR:
    case ARG_PADS:
        if (pick(from, 2))
            return list_arg(spec->name, pick_list(from, spec->type == ARG_PAIR ? 2 : 4));
        break;
    case ARG_LIST:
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

static td_tensor tensor_in(const composer *from, const attribute *given) {
    return given->kind == ATTRIBUTE_RESULT ? *pipeline_result(from->line, given->step)
                                           : given->tensor;
}

/* The shape, or the size of a plane, of one of the first arguments of `earlier`. */
static bool borrow_shape(composer *from, const call *earlier, const arg_spec *spec, argument *arg) {
    const attribute *lender = &earlier->args[pick(from, 2) % earlier->count].value;
    if (lender->kind != ATTRIBUTE_TENSOR && lender->kind != ATTRIBUTE_RESULT)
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
    size_t index = pick(from, operator_count), after = pick(from, 4);
    if (from->made.count == 0 || after >= 2)
        return &operator_table[index];
    const operator_row *last = operator_find(td_text_of(from->made.calls[from->made.count - 1].op));
    return &operator_table[((size_t)(last - operator_table) + 1 + after) % operator_count];
}

static void try_another_call(composer *from) {
    const operator_row *op = pick_operator(from);
    const schema *known = operator_schema(op);
    call next = {op->name};
    for (const arg_spec *spec = known->args; spec < known->args + known->count; spec++) {
        if (from->made.count > 0 && borrow(from, spec, &next))
            continue;
        if (spec->presence == ARG_REQUIRED || pick(from, 2))
            next = with_arg(next, new_argument(from, spec));
    }
    td_error error = {0};
    if (add_call(from->line, &next, false, &error))
        from->made.calls[from->made.count++] = next;
    else
        REQUIRE(error.code == TD_INVALID_ARGUMENT || error.code == TD_TOO_LARGE);
}

static void keep_last_alone(composer *from) {
    call last = from->made.calls[from->made.count - 1];
    for (argument *arg = last.args; arg < last.args + last.count; arg++) {
        if (arg->value.kind == ATTRIBUTE_RESULT)
            arg->value = (attribute){ATTRIBUTE_TENSOR, .tensor = tensor_in(from, &arg->value)};
    }
    from->made = (composition){{last}, 1};
}

composition compose(const uint8_t *bytes, size_t size) {
    static alignas(PIPELINE_ALIGNMENT) char memory[LINE_BYTES];
    REQUIRE(pipeline_bytes(MAX_COMPOSED) <= sizeof memory);
    composer from = {bytes, bytes + size, .line = pipeline_init(memory, MAX_COMPOSED, isa_best())};
    size_t wanted = 1 + pick(&from, MAX_COMPOSED);
    bool alone = pick(&from, 2);
    from.dtype = pick_dtype(&from);
    for (size_t tried = 0; tried < wanted; tried++) {
        size_t before = from.made.count;
        try_another_call(&from);
        if (from.made.count == before)
            break;
    }
    if (alone && from.made.count > 1)
        keep_last_alone(&from);
    return from.made;
}

static bool is_small(const composition *made) {
    for (const call *step = made->calls; step < made->calls + made->count; step++) {
        for (const argument *arg = step->args; arg < step->args + step->count; arg++) {
            if (arg->value.kind == ATTRIBUTE_TENSOR && td_tensor_bytes(&arg->value.tensor) > 2048)
                return false;
        }
    }
    return true;
}

enum { CHOICES = 160, COUNT_CHOICE = 0, OPERATOR_CHOICE = 3 };

/* Makes the choices from `first` on anew. */
static void shuffle(uint8_t choices[CHOICES], int64_t first) {
    for (int64_t at = first; at < CHOICES; at++)
        choices[at] = (uint8_t)random_between(0, UINT8_MAX);
}

/* Tries single calls at random, and calls that follow `lead`, which is the latest single call. */
static composition find_example(size_t index, uint8_t lead[CHOICES], uint8_t choices[CHOICES]) {
    enum { TRIES = 100000 };
    for (int tries = 0; tries < TRIES; tries++) {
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
    fail_requirement(operator_table[index].name, __FILE__, __LINE__);
}

void compose_examples(void (*found)(const composition *, const uint8_t *bytes, size_t size)) {
    enum { EACH = 4 };
    uint8_t lead[CHOICES] = {0}, choices[CHOICES];
    for (size_t i = 0; i < operator_count * EACH; i++) {
        composition made = find_example(i / EACH, lead, choices);
        found(&made, choices, CHOICES);
    }
}
