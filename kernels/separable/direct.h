/* A filter, one target at a time, with vectors along its rows of taps. That suits wide windows that
 * hardly overlap, and needs no table however large they are. */
#pragma once

#include "kernels/separable/filter.h"

double direct_element_ns(const struct separable *filter) PER_VARIANT(direct_element_ns);

/* Plans tiles, or split-K over the taps where a target is too long for one item. */
void plan_direct_filter(struct separable *filter, op_plan *plan) PER_VARIANT(plan_direct_filter);
