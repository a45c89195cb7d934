#include "kernels/loops/canvas.h"

#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

static void add_cells(block_target to, block_source from, extent size) {
    for (int64_t plane = 0; plane < size.planes; plane++) {
        for (int64_t row = 0; row < size.rows; row++) {
            element *y = to.cells + plane * to.plane_step + row * to.row_step;
            const element *x = from.cells + plane * from.plane_step + row * from.row_step;
            for (int64_t i = 0; i < size.columns; i++)
                y[i] += x[i];
        }
    }
}

ALWAYS_INLINE void add_where(element *y, const element *x, mask wanted) {
    vec_store(y, vec_load(y) + (vec)((mask)vec_load(x) & wanted));
}

/* Stores are aligned, as others cost several times as much. The lanes outside the block gain a
 * zero, which changes no sum that began at zero. */
ALWAYS_INLINE void add_vectors(block_target to, block_source from, extent size, int64_t lead,
                               bool single) {
    int64_t last = single ? 0 : (lead + size.columns - 1) / LANES * LANES;
    mask head = ~mask_first(lead), tail = mask_first(lead + size.columns - last);
    for (int64_t plane = 0; plane < size.planes; plane++) {
        element *y = to.cells + plane * to.plane_step - lead;
        const element *x = from.cells + plane * from.plane_step - lead;
        for (int64_t row = 0; row < size.rows; row++, y += to.row_step, x += from.row_step) {
            add_where(y, x, single ? head & tail : head);
            _Pragma("GCC unroll 2") for (int64_t i = LANES; i < last; i += LANES)
                vec_store(y + i, vec_load(y + i) + vec_load(x + i));
            if (!single)
                add_where(y + last, x + last, tail);
        }
    }
}

void canvas_add(const block_target *target, const block_source *source, const extent *extents,
                bool roomy) {
    block_target to = *target;
    block_source from = *source;
    extent size = *extents;
    /* The longer loop goes inside, unless the rows of a plane make a stream. */
    if (size.planes > size.rows && (size.rows == 1 || size.columns <= LANES)) {
        to = (block_target){to.cells, to.row_step, to.plane_step};
        from = (block_source){from.cells, from.row_step, from.plane_step, 1};
        size = (extent){size.rows, size.planes, size.columns};
    }
    int64_t lead = (int64_t)((uintptr_t)to.cells % VECTOR_BYTES / ELEMENT_BYTES);
    if (!roomy)
        add_cells(to, from, size);
    else if (lead + size.columns <= LANES)
        add_vectors(to, from, size, lead, true);
    else
        add_vectors(to, from, size, lead, false);
}

ALWAYS_INLINE void merge_strands(element *y, const element *row, const canvas *sums) {
    int64_t count = sums->size.columns, i = 0;
    if (sums->strands == 1) {
        copy_run(y, row, count);
        return;
    }
    for (; sums->strands == 2 && 2 * (i + LANES) <= count; i += LANES) {
        vec evens = vec_load(row + i), odds = vec_load(row + sums->strand_step + i);
        vec_store(y + 2 * i, vec_zip_low(evens, odds));
        vec_store(y + 2 * i + LANES, vec_zip_high(evens, odds));
    }
    for (int64_t strand = 0; strand < sums->strands; strand++) {
        const element *x = row + strand * sums->strand_step + i;
        for (int64_t column = i * sums->strands + strand; column < count; column += sums->strands)
            y[column] = *x++;
    }
}

void canvas_write(canvas sums, block_target to) {
    for (int64_t plane = 0; plane < sums.size.planes; plane++) {
        element *cells = sums.cells + plane * sums.plane_step;
        for (int64_t i = 0; i < sums.plane_step; i += LANES)
            vec_store(cells + i, vec_plain_nan(vec_load(cells + i)));
        for (int64_t row = 0; row < sums.size.rows; row++)
            merge_strands(to.cells + plane * to.plane_step + row * to.row_step,
                          cells + row * sums.row_step, &sums);
    }
}
