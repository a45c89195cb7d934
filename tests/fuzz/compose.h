/* Reads any bytes as choices, and makes calls of them by the operators' schemas.
 *
 * Random arguments seldom agree with one another, so a number may repeat an earlier one, and a call
 * may borrow arguments, shapes and the result from the call before it. That is how a gradient gets
 * the shapes of its forward operator. */
#pragma once

#include "tests/kernels/calls.h"

enum { MAX_COMPOSED = 4 };

/* Calls that their planners accept. Tensors have no data. */
typedef struct {
    call calls[MAX_COMPOSED];
    size_t count;
} composition;

composition compose(const uint8_t *bytes, size_t size);

/* Gives `found` a few small compositions that end in each operator, and their bytes. */
void compose_examples(void (*found)(const composition *, const uint8_t *bytes, size_t size));
