/* An argument as a caller gives it, before it is held against an operator's schema. */
#pragma once

#include "proto/tensor.h"

typedef enum {
    VALUE_NUMBER,
    VALUE_BOOL,
    VALUE_TEXT,
    VALUE_LIST,   /* of numbers */
    VALUE_TENSOR, /* one that has passed td_tensor_check; its data may start at any byte */
    VALUE_RESULT, /* the tensor that an earlier step of the same pipeline gives */
    VALUE_OTHER,  /* nothing that an operator takes */
} value_kind;

/* Numbers are doubles, which hold every integer within the limits exactly. */
typedef struct {
    value_kind kind;
    union {
        struct {
            double number;
            uint64_t bits; /* of a whole number, modulo 2^64: a seed needs them all */
        };
        bool flag;
        td_text text;
        struct {
            size_t count; /* may be more than `items` holds */
            double items[TD_MAX_RANK];
        } list;
        td_tensor tensor;
        size_t step;
        const char *description; /* of a VALUE_OTHER, such as "a map" */
    };
} value;

value value_of_signed(int64_t number);
value value_of_unsigned(uint64_t number);
value value_of_double(double number);

/* What came, for a message: `1.5`, `"mirror"`, `a list of 3`. */
td_phrase value_phrase(const value *given);

/* Reads a whole number of at least `least`. One beyond 2^40, either way, is too_large. */
bool value_to_integer(const value *given, int64_t least, int64_t *integer, td_error *error);
