/* The sliding window of convolutions, pools and Col2Im, from ONNX's attributes.
 *
 * The kernels take a height and a width. With one spatial axis, the tensors are given a height of
 * 1, and volume.h adds a third. */
#pragma once

#include "graph/onnx/operators/operator.h"

typedef enum { PAD_NOTSET, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad;

/* clang-format off */
#define WINDOW_ATTRIBUTES                                                                    \
    {"strides", ONNX_INTS, .per_axis = true}, {"dilations", ONNX_INTS, .per_axis = true},    \
    {"pads", ONNX_INTS},                                                                     \
    {"auto_pad", ONNX_STRING, CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")}
#define CONV_ATTRIBUTES \
    WINDOW_ATTRIBUTES, {"kernel_shape", ONNX_INTS, .per_axis = true}, {"group", ONNX_INT}
#define POOL_ATTRIBUTES \
    WINDOW_ATTRIBUTES, {"kernel_shape", ONNX_INTS, .required = true, .per_axis = true}, \
    {"ceil_mode", ONNX_INT}
/* clang-format on */

enum { HEIGHT, WIDTH, DEPTH, WINDOW_AXES };

/* An axis that the file lacks has a kernel of 1. */
struct onnx_window {
    int rank; /* the spatial axes that the file has: 1 to 3 */
    auto_pad auto_pad;
    int64_t kernel[WINDOW_AXES], stride[WINDOW_AXES], dilation[WINDOW_AXES];
    int64_t before[WINDOW_AXES], after[WINDOW_AXES];
};

/* Which of those the file's spatial axis of that number is. */
static inline int window_axis_at(const struct onnx_window *window, int number) {
    return (number + 2 * WINDOW_AXES - 1 - window->rank) % WINDOW_AXES;
}

/* The length of a tensor [N, C, ...] along one of them. It is 1 if the tensor lacks that axis. */
int64_t window_length(const td_tensor *tensor, int axis);

/* Reads a list with an item of at least `least` for each of the file's axes. An empty one leaves
 * `items` as they are. */
bool window_read_axes(struct onnx_call *call, const char *name, integer_list list,
                      const struct onnx_window *window, int64_t least, int64_t items[WINDOW_AXES]);

/* Reads the attributes, for a kernel that has a length for each spatial axis. */
bool window_read(struct onnx_call *call, integer_list kernel, struct onnx_window *window);

/* The distance from the first element under the kernel to the one after the last. */
int64_t window_span(const struct onnx_window *window, int axis);

/* The length that a transposed window makes of x, before its pads are cropped. */
int64_t window_full_length(const struct onnx_window *window, const td_tensor *x, int axis);

/* Shares a total padding between the two sides of an axis. SAME_UPPER has the odd element after. */
void window_split_padding(struct onnx_window *window, int axis, int64_t total);

/* Checks that `x` is [N, C] and the spatial axes, and gives it a height if it has none. */
struct value *window_input(struct onnx_call *call, const struct onnx_window *window,
                           struct value *x);

/* The same, for a window that slides over `x`, and so sets its pads by auto_pad. */
struct value *window_slide_over(struct onnx_call *call, struct onnx_window *window,
                                struct value *x);

/* Takes the height of 1 away again. */
struct value *window_output(struct graph *graph, const struct onnx_window *window, struct value *y);

/* Adds up the patches that are the columns of [..., C * KH * KW, places]. */
struct value *emit_col2im(struct graph *graph, const struct onnx_window *window,
                          struct value *columns, const int64_t *size);

#define WITH_PAIR(name, items) WITH_LIST(name, (double)(items)[0], (double)(items)[1])

/* The kernels' arguments but for `kernel`, which some take from their weight. */
#define WITH_WINDOW(window)                                                           \
    WITH_PAIR("stride", (window)->stride), WITH_PAIR("dilation", (window)->dilation), \
        WITH_LIST("pads", (double)(window)->before[0], (double)(window)->after[0],    \
                  (double)(window)->before[1], (double)(window)->after[1])
