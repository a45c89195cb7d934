/* A filter that works on rows and on columns in turn, as two axis maps tell it: all of resizing and
 * its gradient, and pooling with any window. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/partition/partition.h"
#include "kernels/partition/pieces.h"
#include "kernels/separable/axis_map.h"
#include "kernels/simd/variant.h"

typedef enum {
    FILTER_WEIGHTED,
    FILTER_MEAN, /* weighted, where all the taps of a target weigh the same */
    FILTER_MAX,  /* ignores the weights; every target has a tap, and a single one is copied */
} filter_kind;

/* It is the first member of an operator's state, so that the state is what its tiles need. */
struct separable {
    axis_map down, across;
    filter_kind how;
    const td_tensor *source;
    /* Derived. */
    pieces cut;
    struct partition boxes;
};

/* Plans all the work. The result has its shape already. */
void plan_separable(struct separable *filter, op_plan *plan) PER_VARIANT(plan_separable);

/* The two ways to run a filter. Passes share work between neighbouring targets, but need their
 * taps to fit in scratch; the time for an element is infinite if they do not. */
double passes_element_ns(const struct separable *filter) PER_VARIANT(passes_element_ns);
/* A tile makes its own table, which takes this long for each of its columns. */
double passes_column_ns(const struct separable *filter) PER_VARIANT(passes_column_ns);
/* It also takes a tile with several rows that are not whole. */
void passes_tile(const void *state, const struct tile *tile) PER_VARIANT(passes_tile);

/* The rows that an item of the passes can have: as a tile, and as a box of plan_long_rows. */
int64_t rows_in_tile(const struct separable *filter) PER_VARIANT(rows_in_tile);
int64_t rows_in_box(const struct separable *filter) PER_VARIANT(rows_in_box);
void plan_long_rows(struct separable *filter, op_plan *plan) PER_VARIANT(plan_long_rows);

double direct_element_ns(const struct separable *filter) PER_VARIANT(direct_element_ns);
void direct_tile(const void *state, const struct tile *tile) PER_VARIANT(direct_tile);

/* The direct way in two phases: a double for each piece of each element, and then the elements. */
void direct_pieces(const void *state, const struct work *work) PER_VARIANT(direct_pieces);
void join_pieces_tile(const void *state, const struct tile *tile) PER_VARIANT(join_pieces_tile);
