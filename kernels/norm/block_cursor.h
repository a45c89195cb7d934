/* Steps through the lines of input 0 a block at a time. Where vectors would be mostly empty, a
 * block is first transposed into scratch, and its result is transposed back. */
#pragma once

#include "kernels/norm/line_block.h"
#include "kernels/partition/partition.h"
#include "kernels/reduce/layout.h"

enum {
    MAX_BLOCK_ELEMENTS = (512 << 10) / ELEMENT_BYTES,
    MIN_BLOCK_COLUMNS = 256 / ELEMENT_BYTES, /* where there are that many */
};

typedef enum {
    LINES_IN_PLACE,
    /* For short lines with few neighbours. The lines of a block are then in order only if they were
     * rows. */
    LINES_TO_COLUMNS,
    LINES_TO_ROWS, /* for columns too few to fill a vector */
} line_packing;

struct block_cursor {
    struct line_block block;
    const struct lines *lines;
    line_packing packing;
    bool writes; /* set by a caller that will write the blocks, to have their results prefetched */
    box box;     /* its images, rows and columns are the three axes of the lines */
    iterator_position at;
    int64_t outer, column; /* of the next block */
    int64_t offset;        /* of this block in a result that is dense as [outer][length][inner] */
};

void start_blocks(struct block_cursor *cursor, const struct lines *lines, line_packing packing,
                  box part, const struct work *work) PER_VARIANT(start_blocks);

/* False after the last. The block has no `y`. */
bool next_line_block(struct block_cursor *cursor) PER_VARIANT(next_line_block);

/* Keeps only some steps of a block of whole columns, in place, that has been summarised. */
void narrow_columns(struct block_cursor *cursor, range steps) PER_VARIANT(narrow_columns);

/* Calls `map` on the block, with a `y` that ends up in the result. */
void write_line_block(struct block_cursor *cursor, block_function *map, const void *state)
    PER_VARIANT(write_line_block);
