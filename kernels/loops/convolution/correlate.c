#include "kernels/loops/convolution/correlate.h"

#include "kernels/simd/runs.h"

_Static_assert((PATCH_SCRATCH + 2 * BLOCK_ROWS * BLOCK_COLUMNS) * ELEMENT_BYTES <= SCRATCH_BYTES,
               "the patches and the sums fit");

/* Whether a 1x1 window takes consecutive cells of a plane, with no padding. */
static bool is_one_run(const window *fitted) {
    const window_axis *down = &fitted->down, *across = &fitted->across;
    return window_tap_count(fitted) == 1 && down->stride == 1 && across->stride == 1 &&
           down->before <= 0 && down->count - down->before <= down->size && across->before <= 0 &&
           across->count - across->before <= across->size &&
           (down->count == 1 || across->count == across->size);
}

/* The planes, as rows. */
static matrix plain_rows(const correlation *job) {
    int64_t size = window_cell_count(&job->source.window);
    const element *data = (const element *)job->source.tensor->data + job->source.start;
    return (matrix){data, job->terms.last, size, size, 1};
}

static void pack_terms(product *block, const correlation *job, range terms, int64_t positions,
                       element *to) {
    const window *fitted = &job->source.window;
    if (job->images > 1 || !is_one_run(fitted)) {
        pack_patches(to, &job->source, terms, (range){0, positions});
        block->right = (right_factor){to, patch_pitch(positions), PANEL_COLUMNS};
        return;
    }
    matrix rows = plain_rows(job);
    range columns = {-fitted->down.before * fitted->across.size - fitted->across.before};
    columns.last = columns.first + positions;
    matrix now = matrix_block(rows, terms, columns);
    block->right = pack_panels(to, &now);
    /* After this box, the same thread is likely to take the one beside it. */
    if (terms.last == job->terms.last) {
        terms.last = job->terms.first;
        columns = (range){columns.last, smaller(columns.last + positions, rows.columns)};
    }
    terms = next_block(terms, now.rows, job->terms);
    block->ahead = matrix_block(rows, terms, columns);
}

static void place_sums(const correlation *job, const element *sums, int64_t pitch, pair size) {
    for (int64_t filter = 0; filter < job->filter_count; filter++) {
        const element *from = sums + filter * pitch;
        for (int64_t image = 0; image < job->images; image++) {
            element *to = job->output + image * job->steps.images + filter * job->steps.channels;
            for (int64_t row = 0; row < size.height; row++, from += size.width)
                copy_run(to + row * job->steps.rows, from, size.width);
        }
    }
}

void correlate(const correlation *job, element *scratch) {
    pair size = window_counts(&job->source.window);
    if (job->steps.rows == size.width)
        size = (pair){1, size.height * size.width};
    int64_t positions = job->images * size.height * size.width;
    bool in_place = size.height == 1 && (job->images == 1 || job->steps.images == size.width);
    product block = {.rows = job->filter_count,
                     .columns = in_place ? positions : round_up(positions, LANES),
                     .sums = in_place ? job->output : scratch + PATCH_SCRATCH,
                     .sums_step = in_place ? job->steps.channels : odd_pitch(positions),
                     .bias = job->bias,
                     .cold_left = true};
    int64_t step = even_step(length_of(job->terms), BLOCK_DEPTH);
    range terms = {0, job->terms.first};
    do {
        terms = next_block(terms, step, job->terms);
        block.depth = length_of(terms);
        block.left = (left_factor){job->filters + terms.first, job->filter_step, 1};
        pack_terms(&block, job, terms, positions, scratch);
        block.rectify = job->rectify && terms.last == job->terms.last;
        multiply(&block);
        block.adds = true;
        block.bias = NULL;
    } while (terms.last < job->terms.last);
    if (!in_place)
        place_sums(job, block.sums, block.sums_step, size);
}

double correlate_ns(const extents *size, int64_t depth, int64_t stride) {
    const double setup_ns = 100;
    int64_t rows = size->images * size->rows;
    return (double)size->groups *
           (multiply_ns(size->channels, rows * size->columns, depth) +
            (double)depth * patches_ns(stride, (double)rows, size->columns) + setup_ns);
}
