/* Writing down a call of an operator: CALL("pad", tensor_arg("x", x), number_arg("pads", 1)). */
#pragma once

#include "kernels/pipeline.h"

typedef struct {
    td_text name;
    attribute value;
} argument;

typedef struct {
    const char *op;
    size_t count;
    argument args[MAX_ARGS];
} call;

#define CALL(op, ...) \
    ((call){op, sizeof((argument[]){__VA_ARGS__}) / sizeof(argument), {__VA_ARGS__}})

argument tensor_arg(const char *name, td_tensor tensor);
argument result_arg(const char *name, size_t step);
argument number_arg(const char *name, double number);
argument integer_arg(const char *name, int64_t integer);
argument bool_arg(const char *name, bool flag);
argument text_arg(const char *name, const char *text);
argument list_arg(const char *name, integers list);
argument numbers_arg(const char *name, const double *items, size_t count); /* keeps `items` */
argument pair_arg(const char *name, pair both);
argument pads_arg(const char *name, sides pads);

/* The call with one more argument, or with another value for one that it has. */
call with_arg(call base, argument arg);

/* As it would be typed. The text lasts until the next use. */
const char *describe_call(const call *described);

bool add_call(pipeline *line, const call *added, bool streamed, td_error *error);
