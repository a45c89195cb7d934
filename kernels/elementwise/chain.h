/* The program of an elementwise_chain, which is a list of numbers.
 *
 * Values are numbered: first the operator's tensors, and then one for each instruction, in order.
 * An instruction reads earlier values only, and the last one gives the result. */
#pragma once

#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/unary.h"

enum { MAX_CHAIN_INSTRUCTIONS = 32 };

/* An instruction's function is a unary_function, or CHAIN_BINARY plus a binary_function. In place
 * of UNARY_none there is a constant, whose value is `alpha`. */
enum { CHAIN_CONSTANT = UNARY_none, CHAIN_BINARY = UNARY_COUNT };

/* The places of an instruction's numbers. A unary function has the same value for a and b, and a
 * constant has 0. Parameters have no defaults here. */
enum { CHAIN_FUNCTION, CHAIN_A, CHAIN_B, CHAIN_ALPHA, CHAIN_BETA, INSTRUCTION_NUMBERS };
