#include "client/tools/ctl/preview.h"

#include "client/tools/elements.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* Any tensor as planes of rows. */
typedef struct {
    int64_t planes, rows, columns;
} extent;

static extent extent_of(const td_tensor *tensor) {
    int rank = tensor->rank;
    return (extent){td_axes_count(tensor, 0, rank - 2), rank > 1 ? tensor->shape[rank - 2] : 1,
                    rank > 0 ? tensor->shape[rank - 1] : 1};
}

void preview_collect(struct preview *preview, const td_tensor *whole, size_t offset,
                     const void *bytes, size_t size) {
    extent all = extent_of(whole);
    size_t element = td_dtype_size(whole->dtype);
    size_t row_bytes = (size_t)MIN(all.columns, PREVIEW_COLUMNS) * element;
    for (int64_t plane = 0; plane < MIN(all.planes, PREVIEW_PLANES); plane++) {
        for (int64_t row = 0; row < MIN(all.rows, PREVIEW_ROWS); row++) {
            size_t start = (size_t)((plane * all.rows + row) * all.columns) * element;
            size_t from = MAX(start, offset), to = MIN(start + row_bytes, offset + size);
            if (from < to)
                memcpy(preview->rows[plane][row] + (from - start),
                       (const char *)bytes + (from - offset), to - from);
        }
    }
}

/* As "[0, 2, :, :]". */
static void print_plane_index(const td_tensor *whole, int64_t plane, FILE *stream) {
    fputc('[', stream);
    for (int axis = 0; axis < whole->rank - 2; axis++)
        fprintf(stream, "%" PRId64 ", ",
                plane / td_axes_count(whole, axis + 1, whole->rank - 2) % whole->shape[axis]);
    fputs(":, :]\n", stream);
}

void preview_print(const struct preview *preview, const td_tensor *whole, FILE *stream) {
    if (td_tensor_count(whole) == 0)
        return;
    extent all = extent_of(whole);
    size_t element = td_dtype_size(whole->dtype);
    for (int64_t plane = 0; plane < MIN(all.planes, PREVIEW_PLANES); plane++) {
        if (whole->rank > 2)
            print_plane_index(whole, plane, stream);
        for (int64_t row = 0; row < MIN(all.rows, PREVIEW_ROWS); row++) {
            for (size_t column = 0; column < (size_t)MIN(all.columns, PREVIEW_COLUMNS); column++)
                element_print(whole->dtype, preview->rows[plane][row] + column * element, stream);
            fputs(all.columns > PREVIEW_COLUMNS ? "  ...\n" : "\n", stream);
        }
        if (all.rows > PREVIEW_ROWS)
            fputs("  ...\n", stream);
    }
    if (all.planes > PREVIEW_PLANES)
        fputs("...\n", stream);
}
