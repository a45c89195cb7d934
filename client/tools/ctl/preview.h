/* The first few rows and columns of a tensor's first few planes, picked out of a stream. */
#pragma once

#include "proto/tensor.h"

#include <stdio.h>

enum { PREVIEW_PLANES = 3, PREVIEW_ROWS = 6, PREVIEW_COLUMNS = 6 };

/* A zeroed one is ready. */
struct preview {
    unsigned char rows[PREVIEW_PLANES][PREVIEW_ROWS][PREVIEW_COLUMNS * sizeof(double)];
};

/* Takes the bytes at `offset` of the tensor `whole`. They may start and end within an element. */
void preview_collect(struct preview *preview, const td_tensor *whole, size_t offset,
                     const void *bytes, size_t size);

void preview_print(const struct preview *preview, const td_tensor *whole, FILE *stream);
