/* The ONNX operators that load. */
#pragma once

#include "graph/onnx/operators/operator.h"

/* Each family's rows end with one that has no name. */
extern const struct onnx_operator onnx_attention_operators[], onnx_audio_operators[],
    onnx_constant_operators[], onnx_control_operators[], onnx_conv_operators[],
    onnx_einsum_operators[], onnx_elementwise_operators[], onnx_gemm_operators[],
    onnx_index_operators[], onnx_noise_operators[], onnx_norm_operators[], onnx_pad_operators[],
    onnx_pool_operators[], onnx_recurrent_operators[], onnx_reduce_operators[],
    onnx_resize_operators[], onnx_sample_operators[], onnx_scatter_operators[],
    onnx_shape_operators[], onnx_fused_operators[], onnx_fused_attention_operators[],
    onnx_integer_operators[], onnx_nbits_operators[], onnx_qlinear_operators[],
    onnx_quantize_operators[], onnx_loop_operators[], onnx_select_operators[];

/* Those that quantised operators share with their float forms. */
extern const onnx_attribute_spec onnx_lstm_attributes[], onnx_fused_attention_attributes[];

/* All of those, and then NULL. */
extern const struct onnx_operator *const onnx_families[];

/* The rows that the loader knows. As a node, If gives one of the guards of its two branches. A
 * merge takes the first guard and a result of each branch, and gives that of the branch taken. */
extern const struct onnx_operator *const onnx_identity, *const onnx_if, *const onnx_merge;

/* Loop and Scan, and what they become; see graph/onnx/flatten_loops.c. */
extern const struct onnx_operator *const onnx_loop,
    *const onnx_scan, *const onnx_loop_head, *const onnx_loop_tail, *const onnx_scan_length,
                                                                        *const onnx_scan_input,
                                                                            *const onnx_scan_output;

/* NULL if there is none of that name. */
const struct onnx_operator *onnx_operator_find(const char *name);
