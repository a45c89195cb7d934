#include "kernels/schema.h"

#include <math.h>

static bool mismatch(const char *expected, const attribute *given, td_error *error) {
    return td_fail(error, TD_INVALID_ARGUMENT, "expected %s, got %s", expected,
                   attribute_phrase(given).string);
}

/* Tensors are a node's inputs, so an attribute in the place of one is always wrong. */
static bool read_tensor(const arg_spec *spec, const attribute *given, void *field,
                        td_error *error) {
    (void)spec;
    (void)field;
    return mismatch("a tensor", given, error);
}

static bool read_integer(const arg_spec *spec, const attribute *given, void *field,
                         td_error *error) {
    return attribute_to_integer(given, spec->least, field, error);
}

static bool read_seed(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    (void)spec;
    if (given->kind != ATTRIBUTE_NUMBER || given->number != trunc(given->number) ||
        fabs(given->number) > 0x1p64)
        return mismatch("an integer of 64 bits", given, error);
    *(uint64_t *)field = given->bits;
    return true;
}

static bool read_float(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    if (given->kind != ATTRIBUTE_NUMBER || (spec->finite && !isfinite(given->number)))
        return mismatch(spec->finite ? "a finite number" : "a number", given, error);
    *(double *)field = given->number;
    return true;
}

static bool read_scalar(const arg_spec *spec, const attribute *given, void *field,
                        td_error *error) {
    *(attribute *)field = *given;
    return read_float(spec, given, &(double){0}, error);
}

static bool read_bool(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    (void)spec;
    if (given->kind != ATTRIBUTE_BOOL)
        return mismatch("true or false", given, error);
    *(bool *)field = given->flag;
    return true;
}

static bool read_list(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    integers *list = field;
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

static bool read_tensors(const arg_spec *spec, const attribute *given, void *field,
                         td_error *error) {
    (void)spec;
    (void)field;
    return mismatch("a list of tensors", given, error);
}

/* The field points into the attribute. */
static bool read_numbers(const arg_spec *spec, const attribute *given, void *field,
                         td_error *error) {
    (void)spec;
    if (given->kind != ATTRIBUTE_NUMBER && given->kind != ATTRIBUTE_LIST)
        return mismatch("a number, or a list of numbers", given, error);
    *(number_list *)field = given->kind == ATTRIBUTE_LIST
                                ? (number_list){given->list.count, given->list.items}
                                : (number_list){1, &given->number};
    return true;
}

static bool is_number_or_list_of(const attribute *given, size_t count) {
    return given->kind == ATTRIBUTE_NUMBER ||
           (given->kind == ATTRIBUTE_LIST && given->list.count == count);
}

static bool read_pair(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    integers list = {0};
    if (!is_number_or_list_of(given, 2))
        return mismatch("an integer or [height, width]", given, error);
    if (!read_list(spec, given, &list, error))
        return false;
    *(pair *)field = (pair){list.items[0], list.items[list.count / 2]};
    return true;
}

static bool read_pads(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    integers list = {0};
    if (!is_number_or_list_of(given, 2) && !is_number_or_list_of(given, 4))
        return mismatch("an integer, [height, width] or [top, bottom, left, right]", given, error);
    if (!read_list(spec, given, &list, error))
        return false;
    const int64_t *items = list.items;
    int count = list.count;
    *(sides *)field = (sides){items[0], items[count / 4], items[count / 2], items[3 * count / 4]};
    return true;
}

static bool read_choice(const arg_spec *spec, const attribute *given, void *field,
                        td_error *error) {
    for (int i = 0; given->kind == ATTRIBUTE_TEXT && spec->choices[i]; i++) {
        if (td_text_is(given->text, spec->choices[i])) {
            *(int *)field = i;
            return true;
        }
    }
    td_phrase names = {""};
    for (int i = 0; spec->choices[i]; i++)
        td_list_append(&names, spec->choices[i]);
    return td_fail(error, TD_INVALID_ARGUMENT, "expected one of %s; got %s", names.string,
                   attribute_phrase(given).string);
}

static bool read_dtype(const arg_spec *spec, const attribute *given, void *field, td_error *error) {
    (void)spec;
    if (given->kind != ATTRIBUTE_TEXT)
        return mismatch("the name of a dtype", given, error);
    return td_dtype_parse(given->text, field, error);
}

static const struct {
    const char *name;
    bool (*read)(const arg_spec *spec, const attribute *given, void *field, td_error *error);
} types[] = {
    [ARG_TENSOR] = {"tensor", read_tensor},    [ARG_INTEGER] = {"integer", read_integer},
    [ARG_SEED] = {"integer", read_seed},       [ARG_FLOAT] = {"float", read_float},
    [ARG_BOOL] = {"bool", read_bool},          [ARG_PAIR] = {"pair", read_pair},
    [ARG_PADS] = {"pads", read_pads},          [ARG_LIST] = {"list", read_list},
    [ARG_TENSORS] = {"tensors", read_tensors}, [ARG_NUMBERS] = {"numbers", read_numbers},
    [ARG_CHOICE] = {"choice", read_choice},    [ARG_DTYPE] = {"dtype", read_dtype},
    [ARG_SCALAR] = {"float", read_scalar},
};

const char *arg_type_name(arg_type type) {
    return types[type].name;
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
    if (types[spec->type].read(spec, given, field, error))
        return true;
    td_error_prefix(error, "%s: ", spec->name);
    return false;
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
