/* Reading the arithmetic that exporters spell in many ways, and views. */
#pragma once

#include "graph/passes/pass.h"

/* scale * x + shift */
typedef struct {
    struct value *x;
    double scale, shift;
} affine;

/* Whether the node has relaxed_order, and adds, subtracts, multiplies or divides a float32 tensor
 * and a constant of one element, without changing the shape. Takes NULL too. */
bool read_affine(const struct node *node, affine *form);

/* The same, if the form has the node's bits, as a division only has by a power of two. Without an
 * addition the shift is -0, since adding +0 turns a -0 into +0. */
bool read_exact_affine(const struct node *node, affine *form);

bool is_power_of_two(double number);

/* Goes back from `value` through such nodes, while each has one use. */
affine strip_affine(struct value *value);

/* The same through those that only scale. */
affine strip_scale(struct value *value);

/* Whether the node is add(a, b) with no scale. Takes NULL too. */
bool is_plain_add(const struct node *node);

/* Equal to the digits that exporters keep of a constant. */
bool is_near(double given, double wanted);

/* An axis argument of the node, counted from the front of its first input. */
int node_axis(const struct node *node, const char *name);

/* A permute's axes, counted from the front. */
integers permutation_of(const struct node *node);
integers inverse_permutation(integers order);

/* Whether a reshape leaves the last two axes as they are. */
bool keeps_last_axes(const struct node *node);

/* For a rank of 2 or more. */
integers last_axes_swapped(int rank);
