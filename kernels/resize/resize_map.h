/* Resizing along one axis, as an axis map, and the arguments that decide it. */
#pragma once

#include "kernels/separable/axis_map.h"

typedef enum { RESIZE_NEAREST, RESIZE_NEAREST_EXACT, RESIZE_BILINEAR, RESIZE_BICUBIC } resize_mode;

/* PyTorch's rules, or else those of one of ONNX's coordinate_transformation_modes. */
typedef enum {
    COORDINATES_TORCH,
    COORDINATES_HALF_PIXEL,
    COORDINATES_HALF_PIXEL_SYMMETRIC,
    COORDINATES_PYTORCH_HALF_PIXEL,
    COORDINATES_ALIGN_CORNERS,
    COORDINATES_ASYMMETRIC,
    COORDINATES_TF_HALF_PIXEL,
} resize_coordinates;

/* ONNX's nearest_mode. */
typedef enum { ROUND_PREFER_FLOOR, ROUND_PREFER_CEIL, ROUND_FLOOR, ROUND_CEIL } resize_rounding;

typedef struct {
    int mode;
    bool align_corners, antialias;
    int coordinates;
    /* These count only with ONNX's coordinates. */
    int rounding;
    double cubic_a;
    bool exclude_outside;
} resize_args;

extern const char *const resize_mode_names[];

/* Rows of a schema, for a state with a resize_args called `how`. */
#define RESIZE_ARGS(state)                                                               \
    ARG_IN(state, how, mode, ARG_CHOICE, "how an element is made of the inputs near it", \
           .fallback = RESIZE_BILINEAR, .choices = resize_mode_names),                   \
        ARG_IN(state, how, align_corners, ARG_BOOL,                                      \
               "whether the centres of the corner elements coincide"),                   \
        ARG_IN(state, how, antialias, ARG_BOOL, "whether the filter widens when shrinking")

/* Fails on flags that do not go together, or if the tensor called `name` has empty planes. */
bool resize_check(const resize_args *how, const char *name, pair size, td_error *error);

/* From `inputs` elements to `outputs`, both at least 1. `scale` is ONNX's, which may differ a
 * little from their ratio, or 0 for none. */
axis_map resize_map(const resize_args *how, int64_t inputs, int64_t outputs, double scale);

/* Its transpose, by PyTorch's rules. */
axis_map resize_gradient_map(const resize_args *how, int64_t inputs, int64_t outputs);
