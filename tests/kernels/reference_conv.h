/* Layers for the tests of the convolutions, and a naive statement of what they compute. */
#pragma once

#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

typedef struct {
    int64_t images, groups, inputs, outputs; /* the channels are those of one group */
    pair size;
    window_args window;
} layer_case;

/* The three tensors of a layer: what is given, or what the three operators make of the others. */
typedef struct {
    td_tensor x, weight, y;
} layer_tensors;

layer_case square(int64_t images, int64_t groups, int64_t inputs, int64_t outputs, int64_t size,
                  int64_t kernel, int64_t stride, int64_t pad);

layer_tensors make_tensors(const layer_case *given, td_dtype dtype,
                           td_tensor (*make)(td_dtype, integers));

/* Adds the stride, pads, dilation and groups to a call. */
call with_layer(call made, const layer_case *given);

/* The result and both gradients, each from the other two tensors, in double precision. */
layer_tensors naive_layer(const layer_case *given, layer_tensors tensors);

/* What Winograd must leave to the direct algorithm. */
typedef enum { WHOLE_NUMBERS, ONE_SIGN, SPARSE, SHORT_FRACTIONS, UNTRAINED_KINDS } untrained_kind;

/* Rewrites some consecutive weights, which are random. */
void make_untrained(td_tensor weight, range elements, untrained_kind kind);

/* Zeros, with whole numbers in a few pixels. */
td_tensor spotted(td_dtype dtype, integers shape);

/* Requires that each element is within a few roundings of `wanted`, as a share of `sizes`, which is
 * the sum of its terms' sizes. With a `stride`, only every such channel counts. */
void expect_own_terms(td_tensor got, td_tensor wanted, td_tensor sizes, int64_t stride);

/* The sizes of a layer's elements. */
layer_tensors absolute(layer_tensors tensors);

/* Puts a NaN, an infinity and two no-data values of rasters into random pixels. */
void spoil_pixels(td_tensor images);

/* Requires that `got` is close to `wanted` wherever that is of an ordinary size. */
void expect_unspoilt(td_tensor got, td_tensor wanted);

sides random_pads(int64_t most);

/* Gives a layer a random plane and window. */
layer_case with_random_window(layer_case given);
