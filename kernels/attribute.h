/* An argument that is no tensor, as a caller gives it, before it is held against an operator's
 * schema. */
#pragma once

#include "proto/tensor.h"

typedef enum {
    ATTRIBUTE_NONE, /* not given */
    ATTRIBUTE_NUMBER,
    ATTRIBUTE_BOOL,
    ATTRIBUTE_TEXT,
    ATTRIBUTE_LIST,  /* of numbers */
    ATTRIBUTE_OTHER, /* nothing that an operator takes */
} attribute_kind;

/* Numbers are doubles, which hold every integer within the limits exactly. */
typedef struct {
    attribute_kind kind;
    union {
        struct {
            double number;
            uint64_t bits; /* of a whole number, modulo 2^64: a seed needs them all */
        };
        bool flag;
        td_text text;
        struct {
            size_t count;
            const double *items; /* not owned */
        } list;
        const char *description; /* of an ATTRIBUTE_OTHER, such as "a map" */
    };
} attribute;

attribute attribute_of_signed(int64_t number);
attribute attribute_of_unsigned(uint64_t number);
attribute attribute_of_double(double number);

/* What came, for a message: `1.5`, `"mirror"`, `a list of 3`. */
td_phrase attribute_phrase(const attribute *given);

/* Reads a whole number of at least `least`. One beyond 2^40, either way, is too_large. */
bool attribute_to_integer(const attribute *given, int64_t least, int64_t *integer, td_error *error);
