/* Models for the daemon's tests, as the scripts of tests/onnx/script.h, and tensors for them. */
#pragma once

#include "proto/tensor.h"

/* Each of these takes x, of float32 [batch, 2], and gives y. */
#define NEGATOR "input x float32[batch:1, 2]; y = Neg(x); output y"
#define DOUBLER "input x float32[batch:1, 2]; y = Add(x, x); output y"

/* The rows (1, -2), (-1, 2) and (2, -4). */
#define ROW "{dtype float32 shape [1 2] data <0000803f000000c0>}"
#define NEGATED_ROW "{dtype float32 shape [1 2] data <000080bf00000040>}"
#define DOUBLED_ROW "{dtype float32 shape [1 2] data <00000040000080c0>}"

/* y = x * w, with two elements of w at the start of the file "w.bin". */
#define EXTERNAL_SCALER \
    "input x float32[batch:1, 2]; external w \"w.bin\" 0 float32[2]; y = Mul(x, w); output y"

/* Takes ids of int64 [batch, length], each under 50. It has 1 MiB of weights and does little with
 * them, so its requests merge, and its sums are rounded. */
#define EMBEDDER                                                                           \
    "input ids int64[batch:1, length:1]; const table float32[50, 512];"                    \
    "const w float32[512, 512]; const narrow float32[512, 8]; const c float32[] {0.0137};" \
    "a = Gather(table, ids); b = Mul(a, c); d = Tanh(b); e = MatMul(d, w); f = Sin(e);"    \
    "y = MatMul(f, narrow); output y"

/* A tensor, or a script's ONNX file, in the text of notation.h. It lasts until either is called. */
const char *tensor_text(const td_tensor *tensor);
const char *model_tensor(const char *script);

void write_model(const char *path, const char *script);
