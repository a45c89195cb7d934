/* The operators that read a picture at places which another input gives. */
#include "graph/onnx/operators/table.h"

static struct value *lower_grid_sample(struct onnx_call *call) {
    /* In the order of the attribute's choices, of which the last two are opset 16's. */
    static const char *const modes[] = {"bilinear", "nearest", "bicubic", "bilinear", "bicubic"};
    struct graph *graph = call->graph;
    return emit_op(graph, OP_grid_sample,
                   ARGS(WITH_VALUE("x", call->inputs[0]),
                        WITH_VALUE("grid", emit_cast(graph, call->inputs[1], call->node->dtype)),
                        WITH_TEXT("mode", modes[call_integer(call, "mode", 0)]),
                        WITH_TEXT("padding_mode", call_text(call, "padding_mode")),
                        WITH_BOOL("align_corners", call_integer(call, "align_corners", 0) != 0)));
}

static struct value *lower_roi_align(struct onnx_call *call) {
    enum { HALF_PIXEL, OUTPUT_HALF_PIXEL };
    int64_t coordinates = call_integer(call, "coordinate_transformation_mode",
                                       call->node->opset < 16 ? OUTPUT_HALF_PIXEL : HALF_PIXEL);
    return emit_op(call->graph, OP_roi_align,
                   ARGS(WITH_VALUE("x", call->inputs[0]), WITH_VALUE("boxes", call->inputs[1]),
                        WITH_VALUE("indices", call->inputs[2]),
                        WITH_LIST("output_size", (double)call_integer(call, "output_height", 1),
                                  (double)call_integer(call, "output_width", 1)),
                        WITH_NUMBER("spatial_scale", call_number(call, "spatial_scale", 1)),
                        WITH_INTEGER("sampling_ratio", call_integer(call, "sampling_ratio", 0)),
                        WITH_BOOL("aligned", coordinates == HALF_PIXEL),
                        WITH_BOOL("largest_term", strcmp(call_text(call, "mode"), "max") == 0)));
}

const struct onnx_operator onnx_sample_operators[] = {
    {"GridSample", IN(DATA, ANY_DATA), OUT(DATA), FLOAT_DTYPES, lower_grid_sample,
     .attributes = ATTRIBUTES(
         {"mode", ONNX_STRING, CHOICES("linear", "nearest", "cubic", "bilinear", "bicubic")},
         {"padding_mode", ONNX_STRING, CHOICES("zeros", "border", "reflection")},
         {"align_corners", ONNX_INT})},
    {"RoiAlign", IN(DATA, DATA, INDICES), OUT(DATA), FLOAT_DTYPES, lower_roi_align,
     .attributes = ATTRIBUTES({"mode", ONNX_STRING, CHOICES("avg", "max")},
                              {"coordinate_transformation_mode", ONNX_STRING,
                               CHOICES("half_pixel", "output_half_pixel")},
                              {"output_height", ONNX_INT}, {"output_width", ONNX_INT},
                              {"sampling_ratio", ONNX_INT}, {"spatial_scale", ONNX_FLOAT})},
    {NULL},
};
