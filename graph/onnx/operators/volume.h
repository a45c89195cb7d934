/* Windows with three spatial axes, on kernels that have two. A volume is [N, C, D, H, W].
 *
 * The kernels work on its planes as if they were a batch of pictures, or on its depth as if each
 * plane were one row. */
#pragma once

#include "graph/onnx/operators/window.h"

/* Gives [N * D, C, H, W]. */
struct value *volume_planes(struct graph *graph, struct value *volume);

/* The inverse, for a volume with that N and D. */
struct value *volume_of_planes(struct graph *graph, struct value *planes, int64_t batch,
                               int64_t depth);

/* Gives [N, C, D, H * W]. */
struct value *volume_rows(struct graph *graph, struct value *volume);

/* The inverse, with the H and W of `like`. */
struct value *volume_of_rows(struct graph *graph, struct value *rows, const struct value *like);

/* The window's depth, as a window over volume_rows. */
struct onnx_window volume_depth(const struct onnx_window *window);

/* For each place of the window along the depth, the planes under its taps, one after another along
 * the channels: [N, KD * C, places, H, W]. */
struct value *volume_depth_taps(struct onnx_call *call, const struct onnx_window *window,
                                struct value *volume);

/* The opposite, for [N, C * KD, places, H, W]: it adds each tap's plane to its place in a volume of
 * that depth. */
struct value *volume_add_taps(struct graph *graph, const struct onnx_window *window,
                              struct value *taps, int64_t depth);
