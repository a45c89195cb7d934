/* Adding nodes, for the importer and the passes. What follows from constants is folded.
 *
 * Each function takes a NULL value once the graph has failed, and then returns NULL. Those that
 * would change nothing return their input. */
#pragma once

#include "graph/graph.h"

/* As graph_add, and returns the first result. It asserts that the operator knows each name. */
struct value *emit_op(struct graph *graph, operator_id op, const node_arg *args, size_t count);

/* The same, with every result. */
bool emit_op_results(struct graph *graph, operator_id op, const node_arg *args, size_t count,
                     struct value *results[MAX_RESULTS]);

/* clang-format off */
#define LIST_OF(...) ((integers){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
/* clang-format on */

integers lengths_of(const td_tensor *tensor);

/* The axes from `first` to `last` - 1. */
integers axes_between(int first, int last);

/* A constant of rank 0. The dtype can hold the number. */
struct value *emit_scalar(struct graph *graph, td_dtype dtype, double number);

/* The int64 numbers from 0 to `count` - 1. */
struct value *emit_iota(struct graph *graph, int64_t count);

/* The same, as the one axis of a tensor of that rank that is not 1. */
struct value *emit_positions(struct graph *graph, int64_t count, int axis, int rank);

struct value *emit_unary(struct graph *graph, operator_id kernel, struct value *x);
struct value *emit_binary(struct graph *graph, operator_id kernel, struct value *a,
                          struct value *b);
/* The same with a number for b, which a's dtype can hold. */
struct value *emit_with_number(struct graph *graph, operator_id kernel, struct value *a, double b);

struct value *emit_where(struct graph *graph, struct value *condition, struct value *a,
                         struct value *b);
struct value *emit_clip(struct graph *graph, struct value *x, double low, double high);
struct value *emit_reduce(struct graph *graph, operator_id kernel, struct value *x, integers axes,
                          bool keepdims);

/* As ONNX's Cast. */
struct value *emit_cast(struct graph *graph, struct value *x, td_dtype dtype);

/* Unlike that, this rounds and clamps. */
struct value *emit_saturated(struct graph *graph, struct value *x, td_dtype dtype);
/* `x` itself if the kernel takes its dtype, and otherwise as float64. */
struct value *emit_for_kernel(struct graph *graph, operator_id kernel, struct value *x);

struct value *emit_reshape(struct graph *graph, struct value *x, integers shape);
struct value *emit_expand(struct graph *graph, struct value *x, integers shape);
struct value *emit_permute(struct graph *graph, struct value *x, integers axes);

/* As numpy.moveaxis. */
struct value *emit_move_axis(struct graph *graph, struct value *x, int from, int to);

/* `count` elements of an axis: those at start, start + step, and so on. */
struct value *emit_slice(struct graph *graph, struct value *x, int axis, int64_t start,
                         int64_t count, int64_t step);

struct value *emit_gather(struct graph *graph, struct value *x, struct value *indices, int axis);
struct value *emit_concat(struct graph *graph, struct value *const *values, size_t count, int axis);

/* A tensor of that shape, filled with a number. */
struct value *emit_filled(struct graph *graph, td_dtype dtype, double number, integers shape);

/* Some elements of an axis, where those that x lacks are `fill`. */
struct value *emit_padded_slice(struct graph *graph, struct value *x, int axis, range elements,
                                double fill);

/* Spatial kernels work on the last two axes. This is how to make two others the last. */
typedef struct {
    int height, width;    /* the axes of the original; `height` is -1 if that has only one */
    integers there, back; /* the permutations to planes, and back from them */
} plane_axes;

/* Takes one or two axes that have their flag set, and clears it. False if there are none left. */
bool next_plane_axes(bool flags[TD_MAX_RANK], int rank, plane_axes *axes);

struct value *emit_to_planes(struct graph *graph, struct value *x, const plane_axes *axes);
struct value *emit_from_planes(struct graph *graph, struct value *x, const plane_axes *axes);
