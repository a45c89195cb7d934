#include "tests/kernels/calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

argument tensor_arg(const char *name, td_tensor tensor) {
    return (argument){td_text_of(name), GIVEN_TENSOR, .tensor = tensor};
}

argument view_arg(const char *name, td_tensor first, const int64_t *strides) {
    return (argument){td_text_of(name), GIVEN_TENSOR, .tensor = first, .strides = strides};
}

argument tensors_arg(const char *name, const td_tensor *tensors, size_t count) {
    return (argument){td_text_of(name), GIVEN_TENSORS, .tensors = tensors, .count = count};
}

argument result_arg(const char *name, size_t step) {
    return (argument){td_text_of(name), GIVEN_RESULT, .step = step};
}

argument number_arg(const char *name, double number) {
    return (argument){td_text_of(name), .value = attribute_of_double(number)};
}

argument integer_arg(const char *name, int64_t integer) {
    return (argument){td_text_of(name), .value = attribute_of_signed(integer)};
}

argument bool_arg(const char *name, bool flag) {
    return (argument){td_text_of(name), .value = {ATTRIBUTE_BOOL, .flag = flag}};
}

argument text_arg(const char *name, const char *text) {
    return (argument){td_text_of(name), .value = {ATTRIBUTE_TEXT, .text = td_text_of(text)}};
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
    return (argument){td_text_of(name), .value = {ATTRIBUTE_LIST, .list = {count, items}}};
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

call in_model(call base) {
    base.in_model = true;
    return base;
}

static void print_tensor(FILE *file, const td_tensor *tensor) {
    fprintf(file, "%s%s", td_dtype_name(tensor->dtype), td_shape_phrase(tensor).string);
}

static void print_value(FILE *file, const argument *arg) {
    const attribute *given = &arg->value;
    if (arg->kind == GIVEN_TENSOR) {
        print_tensor(file, &arg->tensor);
        for (int axis = 0; arg->strides && axis < arg->tensor.rank; axis++)
            fprintf(file, "%s%" PRId64, axis ? "," : " by ", arg->strides[axis]);
    } else if (arg->kind == GIVEN_TENSORS) {
        for (size_t i = 0; i < arg->count; i++)
            print_tensor(file, &arg->tensors[i]);
    } else if (arg->kind == GIVEN_RESULT) {
        fprintf(file, "@%zu", arg->step);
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
        print_value(file, arg);
    }
    fclose(file);
    return text;
}

static struct value *plain_input(struct graph *graph, const td_tensor *tensor,
                                 const int64_t *strides, void *context) {
    (void)context;
    return graph_input(graph, tensor, strides);
}

struct node *add_call(struct graph *graph, const call *added, struct value *const *results,
                      input_maker *make_input, void *context) {
    const operator_row *op = operator_find(td_text_of(added->op));
    if (!op)
        return graph_fail(graph, TD_UNKNOWN_METHOD, "there is no operator %s", added->op);
    make_input = make_input ? make_input : plain_input;
    graph->origin.relaxed_order = added->in_model;
    graph->origin.batch_invariant = added->batch_invariant;
    node_arg args[MAX_ARGS];
    for (size_t i = 0; i < added->count; i++) {
        const argument *arg = &added->args[i];
        args[i] = (node_arg){arg->name, arg->value};
        if (arg->kind == GIVEN_TENSOR)
            args[i].value = make_input(graph, &arg->tensor, arg->strides, context);
        if (arg->kind == GIVEN_RESULT)
            args[i].value = results[arg->step];
        if (arg->kind != GIVEN_TENSORS)
            continue;
        struct value **values = graph_take(graph, arg->count, sizeof(struct value *));
        for (size_t j = 0; values && j < arg->count; j++)
            values[j] = make_input(graph, &arg->tensors[j], NULL, context);
        args[i].values = values;
        args[i].value_count = arg->count;
    }
    return graph_add(graph, op, args, added->count);
}
