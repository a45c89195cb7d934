/* The arguments that resize and its gradient share. */
#pragma once

#include "kernels/geometry/axis_map.h"

extern const char *const resize_mode_names[];

/* Rows of a schema, for a state with a resize_args called `how`. */
#define RESIZE_ARG(state, field, ...) \
    { #field, offsetof(state, how.field), __VA_ARGS__ }
#define RESIZE_ARGS(state)                                                               \
    RESIZE_ARG(state, mode, ARG_CHOICE, "how a cell is made of the input cells near it", \
               .fallback = RESIZE_BILINEAR, .choices = resize_mode_names),               \
        RESIZE_ARG(state, align_corners, ARG_BOOL,                                       \
                   "whether the centres of the corner cells coincide"),                  \
        RESIZE_ARG(state, antialias, ARG_BOOL, "whether the filter widens when shrinking")

/* Fails on flags that do not go together, or if the tensor called `name` has empty planes. */
bool resize_check(const resize_args *how, const char *name, pair size, td_error *error);
