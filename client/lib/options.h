/* Sorts a request's or a step's td_args into arguments, steps and options. */
#pragma once

#include "client/lib/args.h"
#include "proto/error.h"

typedef struct {
    size_t arguments, steps;
    const td_arg *with_steps;        /* the array that the steps are in */
    const td_arg *option[ARG_KINDS]; /* the first of each kind, or NULL */
} td_options;

/* Fails on an option that is repeated, out of place, NULL, or at odds with another. */
bool td_options_of_request(const td_arg *args, td_options *options, td_error *error);
bool td_options_of_step(const td_arg *args, td_options *options, td_error *error);

static inline bool td_is_argument(const td_arg *arg) {
    return arg->kind > ARG_END && arg->kind < ARG_STEP;
}

/* Checks a tensor from the program. */
bool td_check_tensor(const td_tensor *tensor, bool needs_elements, td_error *error);

/* The bytes that a view covers, as offsets from its first element. Both are 0 if it is empty. */
typedef struct {
    int64_t start, end;
} td_span;

/* For a tensor that has passed td_check_tensor. With NULL for `strides`, it is dense. */
bool td_span_of(const td_tensor *tensor, const int64_t *strides, td_span *span, td_error *error);
