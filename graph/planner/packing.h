/* Where a step's packed weight lives: with the constant that it is made from, with the caller if it
 * is made from an input, and otherwise in the arena. */
#pragma once

#include "graph/planner/builder.h"

/* For a step that has its inputs. A constant is packed at once, unless another plan holds that
 * packing. */
void place_packing(struct plan_builder *builder, const struct node *node, struct step *step);

/* Fills in plan->packings. */
void list_packings(struct plan_builder *builder);
