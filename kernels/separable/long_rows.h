/* A tile is consecutive elements, so where rows are long, as a signal's are, it has too few of them
 * to fill the lanes or to pay for its table of columns. An item is then a box: some columns of many
 * rows. */
#pragma once

#include "kernels/separable/filter.h"

enum { MAX_BOX_ROWS = 64 };

/* The rows that an item of the passes can have, as a tile and as a box. */
int64_t rows_in_tile(const struct separable *filter) PER_VARIANT(rows_in_tile);
int64_t rows_in_box(const struct separable *filter) PER_VARIANT(rows_in_box);

void plan_long_rows(struct separable *filter, op_plan *plan) PER_VARIANT(plan_long_rows);
