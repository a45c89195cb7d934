/* The first few rows and columns of a tensor's first few planes, picked out of a stream. */
#pragma once

#include "proto/tensor.h"

#include <stdio.h>

enum { CORNER_PLANES = 3, CORNER_ROWS = 6, CORNER_COLUMNS = 6 };

/* A zeroed one is ready. */
typedef struct {
    unsigned char rows[CORNER_PLANES][CORNER_ROWS][CORNER_COLUMNS * sizeof(double)];
} corner;

/* Takes the bytes at `offset` of the tensor `whole`. They may start and end within an element. */
void corner_collect(corner *kept, const td_tensor *whole, size_t offset, const void *bytes,
                    size_t size);

void corner_print(const corner *kept, const td_tensor *whole, FILE *stream);
