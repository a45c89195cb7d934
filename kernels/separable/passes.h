/* A filter as a vertical and a horizontal pass, with a few rows of scratch between them. */
#pragma once

#include "kernels/separable/filter.h"

/* The time for an element, without the tables. It is infinite if the taps do not fit in scratch. */
double passes_element_ns(const struct separable *filter) PER_VARIANT(passes_element_ns);

/* A tile makes its own tables. One takes this long for each of its columns, and the other this long
 * for each element of one plane. */
double passes_column_ns(const struct separable *filter) PER_VARIANT(passes_column_ns);
double passes_row_ns(const struct separable *filter) PER_VARIANT(passes_row_ns);

/* It also takes a tile with several rows that are not whole. */
void passes_tile(const void *state, const struct tile *tile) PER_VARIANT(passes_tile);

/* Turns the sums of windows in such a tile into their means. */
void divide_sums(const struct separable *filter, const struct tile *tile) PER_VARIANT(divide_sums);
