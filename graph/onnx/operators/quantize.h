/* What the quantised operators share with the stages that rewrite them. */
#pragma once

#include "graph/onnx/operators/operator.h"
#include "graph/onnx/rewrite.h"

extern const struct onnx_operator *const onnx_dynamic_quantize, *const onnx_matmul_integer,
                                                                    *const onnx_conv_integer;

/* No file has it. It gives DynamicQuantizeLinear's scale and zero point as two floats. */
extern const struct onnx_operator *const onnx_find_quantization;

/* The kernels for bytes multiply by a scale's reciprocal, and by ratios of scales. */
static inline bool is_usual_scale(double scale) {
    return scale > 1e-18 && scale < 1e18;
}

/* Vectors of scales and zero points lie along `axis`. */
struct symbol *add_dequantize(struct rewriter *rewriter, struct symbol *x, struct symbol *scale,
                              struct symbol *zero_point, int64_t axis);

/* The one scale that a symbol was quantised with, or NULL if that is not known. */
struct symbol *scale_of_bytes(const struct symbol *bytes);

/* x - zero_point in `dtype`. A vector of zero points lies along `axis`; they may be absent. */
struct value *emit_centered(struct onnx_call *call, struct value *x, struct value *zero_point,
                            int64_t axis, td_dtype dtype);

/* `length` elements along an axis, in which each of those of x comes `times` times. */
struct value *emit_repeated(struct graph *graph, struct value *x, int axis, int64_t times,
                            int64_t length);

/* x, quantised and dequantised by a scale and a zero point of uint8, which are two floats. */
struct value *emit_rounded(struct graph *graph, struct value *x, struct value *quantization);
