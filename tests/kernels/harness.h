/* What an operator's tests assert. Each of these fails the test with the call's text. */
#pragma once

#include "kernels/counts.h"
#include "tests/kernels/calls.h"
#include "tests/kernels/tensors.h"

/* How far a float32 result may be off, as a share of the largest. A float64 one gets 1e-11. */
#define EXACT 0.0
#define CLOSE 1e-5
#define LOOSE 1e-4

/* Holds the result against `wanted` on every instruction set that the processor has, and requires
 * the same bits of every manner in runner.h. For a call in a model, the manners that change strides
 * or make constants need only stay within the tolerance. */
void expect_result(call made, td_tensor wanted, double tolerance);

/* The same on one instruction set, for a call that takes weights which that set has packed. */
void expect_result_on(isa set, call made, td_tensor wanted, double tolerance);

/* The same for an operator with two results. Integers must be exact. */
void expect_results(call made, td_tensor first, td_tensor second, double tolerance);

/* The same for any number of them. */
void expect_all_results(call made, const td_tensor *wanted, int count, double tolerance);

void expect_refusal(call made, td_code code, const char *part_of_message);

/* For a call on shape_only tensors of any size: spans fit, the arena has at most `arena_bytes`, and
 * items are short. The first, a middle and the last item of each phase are run, on zeros. */
void expect_bounded_work(call made, size_t arena_bytes);

/* Requires that each sample of the first argument, as NCHW and as NHWC, gives the same bits alone
 * as in its batch, in a model that asks for that. */
void expect_batch_invariant(call made);

/* Requires that <forward(x), grad> = <x, backward(grad)>, which makes `backward` the gradient of a
 * linear `forward`. */
void expect_adjoint(call forward, td_tensor x, call backward, td_tensor grad);

/* The result on the best instruction set. */
td_tensor compute(call made);

/* False if the call is refused. */
bool try_compute(call made, td_tensor *result);
