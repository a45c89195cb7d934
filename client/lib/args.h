/* What a td_arg holds. Programs keep these only by value, so the kinds may be renumbered. */
#pragma once

#include "client/lib/tensord.h"

typedef enum {
    ARG_END,

    /* Arguments, under `name`. */
    ARG_TENSOR,  /* pointer: td_tensor */
    ARG_STRIDED, /* pointer: td_tensor; strides */
    ARG_NAMED,   /* pointer: string */
    ARG_INT,     /* integer */
    ARG_FLOAT,   /* real */
    ARG_BOOL,    /* integer */
    ARG_TEXT,    /* pointer: string */
    ARG_INTS,    /* pointer: int64_t; integer: how many */
    ARG_LIST,    /* pointer: td_arg */
    ARG_MAP,     /* pointer: td_arg */

    ARG_STEP, /* name: the operator; pointer: td_arg */

    /* Options. Their `name` is the function's that made them. */
    ARG_AS,       /* pointer: string */
    ARG_STORE,    /* pointer: string */
    ARG_OUTPUT,   /* pointer: string */
    ARG_INTO,     /* pointer: td_tensor */
    ARG_ON_CHUNK, /* callback; pointer: its context */
    ARG_DRY_RUN,
    ARG_PROFILE,
    ARG_TIMEOUT,  /* integer */
    ARG_STREAM,   /* integer */
    ARG_PIPELINE, /* pointer: td_pipeline */

    ARG_KINDS
} td_arg_kind;

/* The length of an array, without its zeroed end. */
static inline size_t td_arg_count(const td_arg *args) {
    size_t count = 0;
    while (args && args[count].kind != ARG_END)
        count++;
    return count;
}
