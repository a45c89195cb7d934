/* The arguments that resize shares with its gradient, and with the operators that fuse it. */
#pragma once

#include "kernels/resize/resize_map.h"

extern const char *const resize_mode_names[];

/* Rows of a schema, for a state with a resize_args called `how`. */
#define RESIZE_ARGS(state)                                                               \
    ARG_IN(state, how, mode, ARG_CHOICE, "how an element is made of the inputs near it", \
           .fallback = RESIZE_BILINEAR, .choices = resize_mode_names),                   \
        ARG_IN(state, how, align_corners, ARG_BOOL,                                      \
               "whether the centres of the corner elements coincide"),                   \
        ARG_IN(state, how, antialias, ARG_BOOL, "whether the filter widens when shrinking")

/* Fails on flags that do not go together, or if the tensor called `name` has empty planes. */
bool resize_check(const resize_args *how, const char *name, pair size, td_error *error);
