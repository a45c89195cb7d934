/* ONNX models written as text, with what to feed them and what they should give.
 *
 *   opset 13                                    17 unless it is given
 *   metadata author "someone"
 *   function local.Twice alpha=1.0 { input a; b = Mul(a, a); output b }
 *   input x float32[batch:2, 3]                 a named axis, which is fed with a length of 2
 *   const w float32[3] {1, 0.5, -2}             in raw_data; `typed` uses float_data and its kin
 *   external v "weights.bin" 64 float32[3]      at that offset of the location
 *   y, z = Op(x, _, w) axis=1 alpha=0.5 mode=edge pads=[1, 2] value=int64[] {7} beta=@alpha
 *   y = If(c) then_branch={ r = Neg(x); output r } else_branch={ output x }
 *   output y float32[2, 3] {...}                with the expected tensor, if any
 *   load_fails unsupported "part of the message"         or call_fails
 *
 * Statements end at a line's end or a semicolon, and comments start with #. The first three kinds
 * come before all others. `_` is an empty name. A tensor without elements gets a pattern. */
#pragma once

#include "proto/tensor.h"

enum { MAX_SCRIPT_TENSORS = 32 };

struct script {
    unsigned char *bytes; /* the ONNX file */
    size_t size;
    td_tensor inputs[MAX_SCRIPT_TENSORS], outputs[MAX_SCRIPT_TENSORS]; /* dtype 0 if not given */
    size_t input_count, output_count;
    td_error expected; /* TD_OK, or the code and a part of the message */
    bool load_fails;
};

/* Takes any text, and returns false unless it is a script. Either way, call script_free. */
bool script_parse(const char *text, struct script *script);
void script_free(struct script *script);

/* Calls `visit` with each script of tests/onnx/cases/NAME.txt, where blank lines part them. */
void for_each_script(const char *name, void (*visit)(const char *text));

/* Gives the tensor `data` from malloc, which holds small numbers of either sign. */
void fill_with_pattern(td_tensor *tensor);
