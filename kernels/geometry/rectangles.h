/* A range of a grid's places in row-major order, such as one split of a window's taps, as up to
 * three rectangles: the end of a row, some whole rows, and the start of a row. */
#pragma once

#include "kernels/counts.h"

#include <stdbool.h>

typedef struct {
    range rows, columns;
} rectangle;

/* Takes the first rectangle off `places`, in a grid that is `width` wide. False if none is left. */
static inline bool take_rectangle(range *places, int64_t width, rectangle *taken) {
    int64_t count = length_of(*places);
    if (count <= 0)
        return false;
    int64_t row = places->first / width, column = places->first % width;
    if (column == 0 && count >= width)
        *taken = (rectangle){{row, row + count / width}, {0, width}};
    else
        *taken = (rectangle){{row, row + 1}, {column, smaller(column + count, width)}};
    places->first += length_of(taken->rows) * length_of(taken->columns);
    return true;
}
