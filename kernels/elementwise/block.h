/* What an elementwise operator's loop works on: a few rows of each operand.
 *
 * There is one compiled loop for each function and dtype. The operator, the epilogues and the
 * chains all call it, which is why they give the same bits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_ELEMENTWISE_INPUTS = 8 };

/* The elements of a row are consecutive. Strides count elements. */
typedef struct {
    const void *data;
    int64_t row_stride;
    bool repeats; /* a row is one value throughout, and `data` has it only once */
} block_input;

/* The output may be an input, but may not overlap one in any other way. */
struct block {
    int64_t rows, columns;
    void *output;
    int64_t output_stride;
    const block_input *inputs;
    double alpha, beta; /* the function's parameters; a binary one without any gets an alpha of 1 */
    const void *state;  /* the operator's; NULL in an epilogue */
    void *scratch;      /* half of the thread's; NULL in an epilogue */
};

typedef void block_function(const struct block *block);

typedef struct {
    block_function *run;
    int cost; /* about the number of instructions for one vector */
} compiled_loop;
