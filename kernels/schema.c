#include "kernels/schema.h"

#include <math.h>

static bool mismatch(const char *expected, const attribute *given, td_error *error) {
    return td_fail(error, TD_INVALID_ARGUMENT, "expected %s, got %s", expected,
                   attribute_phrase(given).string);
}

static bool read_list(const arg_spec *spec, const attribute *given, integers *list,
                      td_error *error) {
    if (given->kind == ATTRIBUTE_NUMBER) {
        list->count = 1;
        return attribute_to_integer(given, spec->least, list->items, error);
    }
    if (given->kind != ATTRIBUTE_LIST || given->list.count > TD_MAX_RANK)
        return mismatch("an integer, or a list of up to 8", given, error);
    list->count = (int)given->list.count;
    for (int i = 0; i < list->count; i++) {
        attribute item = attribute_of_double(given->list.items[i]);
        if (!attribute_to_integer(&item, spec->least, &list->items[i], error))
            return false;
    }
    return true;
}

static bool is_number_or_list_of(const attribute *given, size_t count) {
    return given->kind == ATTRIBUTE_NUMBER ||
           (given->kind == ATTRIBUTE_LIST && given->list.count == count);
}

static bool read_pair(const arg_spec *spec, const attribute *given, pair *field, td_error *error) {
    integers list = {0};
    if (!is_number_or_list_of(given, 2))
        return mismatch("an integer or [height, width]", given, error);
    if (!read_list(spec, given, &list, error))
        return false;
    *field = (pair){list.items[0], list.items[list.count / 2]};
    return true;
}

static bool read_pads(const arg_spec *spec, const attribute *given, sides *field, td_error *error) {
    integers list = {0};
    if (!is_number_or_list_of(given, 2) && !is_number_or_list_of(given, 4))
        return mismatch("an integer, [height, width] or [top, bottom, left, right]", given, error);
    if (!read_list(spec, given, &list, error))
        return false;
    /* The indices are 0 0 0 0 for one number, 0 0 1 1 for two, and 0 1 2 3 for four. */
    const int64_t *items = list.items;
    int count = list.count;
    *field = (sides){items[0], items[count / 4], items[count / 2], items[3 * count / 4]};
    return true;
}

static bool read_choice(const arg_spec *spec, const attribute *given, int *field, td_error *error) {
    for (int i = 0; given->kind == ATTRIBUTE_TEXT && spec->choices[i]; i++) {
        if (td_text_is(given->text, spec->choices[i])) {
            *field = i;
            return true;
        }
    }
    td_phrase names = {""};
    for (int i = 0; spec->choices[i]; i++)
        td_list_append(&names, spec->choices[i]);
    return td_fail(error, TD_INVALID_ARGUMENT, "expected one of %s; got %s", names.string,
                   attribute_phrase(given).string);
}

/* Tensors are a node's inputs, so an attribute in the place of one is always wrong. The field of an
 * ARG_NUMBERS points into the attribute. */
static bool read_field(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    bool is_number = given->kind == ATTRIBUTE_NUMBER;
    switch (spec->type) {
    case ARG_TENSOR:
        return mismatch("a tensor", given, error);
    case ARG_TENSORS:
        return mismatch("a list of tensors", given, error);
    case ARG_NUMBERS:
        if (!is_number && given->kind != ATTRIBUTE_LIST)
            return mismatch("a number, or a list of numbers", given, error);
        *(number_list *)field = is_number ? (number_list){1, &given->number}
                                          : (number_list){given->list.count, given->list.items};
        return true;
    case ARG_INTEGER:
        return attribute_to_integer(given, spec->least, field, error);
    case ARG_SEED:
        if (!is_number || given->number != trunc(given->number) || fabs(given->number) > 0x1p64)
            return mismatch("an integer of 64 bits", given, error);
        *(uint64_t *)field = given->bits;
        return true;
    case ARG_FLOAT:
    case ARG_SCALAR:
        if (!is_number || (spec->finite && !isfinite(given->number)))
            return mismatch(spec->finite ? "a finite number" : "a number", given, error);
        if (spec->type == ARG_FLOAT)
            *(double *)field = given->number;
        else
            *(attribute *)field = *given;
        return true;
    case ARG_BOOL:
        if (given->kind != ATTRIBUTE_BOOL)
            return mismatch("true or false", given, error);
        *(bool *)field = given->flag;
        return true;
    case ARG_PAIR:
        return read_pair(spec, given, field, error);
    case ARG_PADS:
        return read_pads(spec, given, field, error);
    case ARG_LIST:
        return read_list(spec, given, field, error);
    case ARG_CHOICE:
        return read_choice(spec, given, field, error);
    case ARG_DTYPE:
        return given->kind == ATTRIBUTE_TEXT ? td_dtype_parse(given->text, field, error)
                                             : mismatch("the name of a dtype", given, error);
    }
    __builtin_unreachable();
}

const char *arg_type_name(arg_type type) {
    static const char *const names[] = {
        [ARG_TENSOR] = "tensor",   [ARG_TENSORS] = "tensors", [ARG_NUMBERS] = "numbers",
        [ARG_INTEGER] = "integer", [ARG_SEED] = "integer",    [ARG_FLOAT] = "float",
        [ARG_SCALAR] = "float",    [ARG_BOOL] = "bool",       [ARG_PAIR] = "pair",
        [ARG_PADS] = "pads",       [ARG_LIST] = "list",       [ARG_CHOICE] = "choice",
        [ARG_DTYPE] = "dtype",
    };
    return names[type];
}

size_t schema_result_count(const schema *known) {
    size_t count = 1;
    while (known->results && known->results[count])
        count++;
    return count;
}

attribute arg_default(const arg_spec *spec) {
    switch (spec->type) {
    case ARG_BOOL:
        return (attribute){ATTRIBUTE_BOOL, .flag = spec->fallback != 0};
    case ARG_CHOICE:
        return (attribute){ATTRIBUTE_TEXT, .text = td_text_of(spec->choices[(int)spec->fallback])};
    case ARG_DTYPE:
        return (attribute){ATTRIBUTE_TEXT,
                           .text = td_text_of(td_dtype_name((td_dtype)spec->fallback))};
    default:
        return attribute_of_double(spec->fallback);
    }
}

bool arg_read(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    if (!given && spec->presence == ARG_REQUIRED)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is missing: %s", spec->name, spec->summary);
    if (!given && spec->presence == ARG_OPTIONAL) {
        if (spec->type == ARG_FLOAT)
            *(double *)field = NAN;
        return true;
    }
    attribute fallback;
    if (!given) {
        fallback = arg_default(spec);
        given = &fallback;
    }
    return read_field(spec, given, field, error) || td_blame(spec->name, error);
}

size_t schema_find(const schema *known, td_text name) {
    for (size_t place = 0; name.length > 0 && place < known->count; place++) {
        const char *candidate = known->args[place].name;
        if (*candidate == *name.bytes && td_text_is(name, candidate))
            return place;
    }
    return known->count;
}

bool schema_place(const schema *known, td_text name, const attribute *const given[MAX_ARGS],
                  size_t *place, td_error *error) {
    if ((*place = schema_find(known, name)) < known->count)
        return !given[*place] ||
               td_fail(error, TD_INVALID_ARGUMENT, "%s is given twice", known->args[*place].name);
    td_phrase names = {""};
    for (size_t i = 0; i < known->count; i++)
        td_list_append(&names, known->args[i].name);
    return td_fail(error, TD_INVALID_ARGUMENT, "unknown argument %s; expected one of %s",
                   td_quote(name).string, names.string);
}
