#include "tests/kernels/calls.h"

#include <stdio.h>
#include <stdlib.h>

argument tensor_arg(const char *name, td_tensor tensor) {
    return (argument){td_text_of(name), {ATTRIBUTE_TENSOR, .tensor = tensor}};
}

argument result_arg(const char *name, size_t step) {
    return (argument){td_text_of(name), {ATTRIBUTE_RESULT, .step = step}};
}

argument number_arg(const char *name, double number) {
    return (argument){td_text_of(name), attribute_of_double(number)};
}

argument integer_arg(const char *name, int64_t integer) {
    return (argument){td_text_of(name), attribute_of_signed(integer)};
}

argument bool_arg(const char *name, bool flag) {
    return (argument){td_text_of(name), {ATTRIBUTE_BOOL, .flag = flag}};
}

argument text_arg(const char *name, const char *text) {
    return (argument){td_text_of(name), {ATTRIBUTE_TEXT, .text = td_text_of(text)}};
}

argument list_arg(const char *name, integers list) {
    /* Each list lasts until this many more have been made. */
    enum { LISTS = 1 << 14 };
    static double storage[LISTS][TD_MAX_RANK];
    static size_t made;
    double *items = storage[made++ % LISTS];
    for (int i = 0; i < list.count; i++)
        items[i] = (double)list.items[i];
    return numbers_arg(name, items, (size_t)list.count);
}

argument numbers_arg(const char *name, const double *items, size_t count) {
    return (argument){td_text_of(name), {ATTRIBUTE_LIST, .list = {count, items}}};
}

argument pair_arg(const char *name, pair both) {
    return list_arg(name, (integers){2, {both.height, both.width}});
}

argument pads_arg(const char *name, sides pads) {
    return list_arg(name, (integers){4, {pads.top, pads.bottom, pads.left, pads.right}});
}

call with_arg(call base, argument arg) {
    size_t place = 0;
    while (place < base.count && !td_text_is(base.args[place].name, arg.name.bytes))
        place++;
    base.args[place] = arg;
    base.count += place == base.count;
    return base;
}

static void print_value(FILE *file, const attribute *given) {
    if (given->kind == ATTRIBUTE_TENSOR) {
        fprintf(file, "%s%s", td_dtype_name(given->tensor.dtype),
                td_shape_phrase(&given->tensor).string);
    } else if (given->kind == ATTRIBUTE_RESULT) {
        fprintf(file, "@%zu", given->step);
    } else if (given->kind == ATTRIBUTE_LIST) {
        for (size_t i = 0; i < given->list.count && i < TD_MAX_RANK; i++)
            fprintf(file, "%s%.15g", i ? "," : "", given->list.items[i]);
    } else {
        fputs(attribute_phrase(given).string, file);
    }
}

const char *describe_call(const call *described) {
    static char text[1024];
    FILE *file = fmemopen(text, sizeof text, "w");
    if (!file)
        abort();
    fputs(described->op, file);
    for (size_t i = 0; i < described->count; i++) {
        const argument *arg = &described->args[i];
        fprintf(file, " %.*s=", (int)arg->name.length, arg->name.bytes);
        print_value(file, &arg->value);
    }
    fclose(file);
    return text;
}

bool add_call(pipeline *line, const call *added, bool streamed, td_error *error) {
    step_call planned = {operator_find(td_text_of(added->op)), .streamed = streamed};
    if (!planned.op)
        return td_fail(error, TD_UNKNOWN_METHOD, "there is no operator %s", added->op);
    for (size_t i = 0, place; i < added->count; i++) {
        if (!schema_place(operator_schema(planned.op), added->args[i].name, planned.given, &place,
                          error))
            return false;
        planned.given[place] = &added->args[i].value;
    }
    return pipeline_add(line, &planned, error);
}
