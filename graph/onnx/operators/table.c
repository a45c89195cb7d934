#include "graph/onnx/operators/table.h"

const struct onnx_operator *const onnx_families[] = {
    onnx_attention_operators, onnx_audio_operators,
    onnx_constant_operators,  onnx_conv_operators,
    onnx_einsum_operators,    onnx_elementwise_operators,
    onnx_gemm_operators,      onnx_index_operators,
    onnx_noise_operators,     onnx_norm_operators,
    onnx_pad_operators,       onnx_pool_operators,
    onnx_recurrent_operators, onnx_reduce_operators,
    onnx_resize_operators,    onnx_sample_operators,
    onnx_scatter_operators,   onnx_shape_operators,
    onnx_fused_operators,     onnx_fused_attention_operators,
    onnx_integer_operators,   onnx_nbits_operators,
    onnx_qlinear_operators,   onnx_quantize_operators,
    onnx_select_operators,    onnx_loop_operators,
    onnx_control_operators,   NULL,
};

const struct onnx_operator *onnx_operator_find(const char *name) {
    for (const struct onnx_operator *const *family = onnx_families; *family; family++) {
        for (const struct onnx_operator *op = *family; op->name; op++) {
            if (*op->name == *name && strcmp(op->name, name) == 0)
                return op;
        }
    }
    return NULL;
}
