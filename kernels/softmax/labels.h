/* What the gradient of a loss needs of the labels. */
#pragma once

#include "kernels/softmax/summaries.h"

/* A phase that only checks them, with an item for each. */
void check_labels(const void *state, const struct work *work) PER_VARIANT(check_labels);

/* Makes exponentials / sums the gradient: (softmax - 1 at the label) / N. */
bool subtract_labels(const logits *op, piece part, element *exponentials, element *sums,
                     td_error *error) PER_VARIANT(subtract_labels);
