/* Arguments that name an axis, and a tensor as seen along one. */
#pragma once

#include "kernels/counts.h"
#include "proto/tensor.h"

/* The products of the axes before one axis and after it, and its own length. */
typedef struct {
    int64_t outer, length, inner;
} axis_view;

/* Makes `*axis` count from the front. `name` is the argument that a refusal blames. */
bool resolve_axis(const char *name, const td_tensor *tensor, int64_t *axis, td_error *error);

axis_view view_along(const td_tensor *tensor, int64_t axis);
