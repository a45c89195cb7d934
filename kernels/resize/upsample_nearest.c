#include "kernels/movement/blocks.h"
#include "kernels/resize/nearest.h"
#include "kernels/resize/resize_map.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/shuffle.h"

struct upsample {
    struct separable filter; /* for a channels-last input */
    td_tensor x;
    pair scale;
};

static const arg_spec upsample_args[] = {
    TENSOR_ARG(struct upsample, x, "the planes to enlarge", .least_rank = 2, .strided = true),
    ARG(struct upsample, scale, ARG_PAIR, "repeats along height and width", .fallback = 2,
        .least = 1),
};

#define TRIPLED(lane, third) (((third)*LANES + (lane)) / 3)

ALWAYS_INLINE void store_doubled(element *to, vec v) {
    vec_store(to, vec_zip_low(v, v));
    vec_store(to + LANES, vec_zip_high(v, v));
}

/* Repeats the elements of whole vectors, and returns how many those were. */
static int64_t widen_by_shuffles(element *to, const element *x, int64_t count, int64_t scale) {
    int64_t i = 0;
    for (; scale == 2 && i + LANES <= count; i += LANES)
        store_doubled(to + 2 * i, vec_load(x + i));
    for (; scale == 3 && i + LANES <= count; i += LANES) {
        vec v = vec_load(x + i);
        vec_store(to + 3 * i, SHUFFLE(v, v, TRIPLED, 0));
        vec_store(to + 3 * i + LANES, SHUFFLE(v, v, TRIPLED, 1));
        vec_store(to + 3 * i + LANES + LANES, SHUFFLE(v, v, TRIPLED, 2));
    }
    for (; scale == 4 && i + LANES <= count; i += LANES) {
        vec v = vec_load(x + i);
        store_doubled(to + 4 * i, vec_zip_low(v, v));
        store_doubled(to + 4 * i + LANES + LANES, vec_zip_high(v, v));
    }
    return i;
}

/* Writes `count` elements, from `first` on, of x with each element repeated `scale` times. */
static void widen(element *to, const element *x, int64_t first, int64_t count, int64_t scale) {
    element *end = to + count;
    x += first / scale;
    if (first % scale != 0) {
        int64_t head = smaller(scale - first % scale, count);
        fill_run(to, *x++, head);
        to += head;
    }
    int64_t done = widen_by_shuffles(to, x, (end - to) / scale, scale);
    x += done;
    to += done * scale;
    /* Each store runs over into elements that the next one writes. */
    for (; scale <= LANES && end - to >= LANES; to += scale)
        vec_store(to, vec_splat(*x++));
    for (; end - to >= scale; to += scale)
        fill_run(to, *x++, scale);
    if (to < end)
        fill_run(to, *x, end - to);
}

/* The usual case, in one pass, for rows of a vector or more. It asks for the lines
 * of the result in order, though it writes two rows at once. */
static void double_rows(element *y, const element *x, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; row++, x += width, y += 4 * width) {
        for (int64_t next = 0; next < width; next += LANES) {
            int64_t i = smaller(next, width - LANES);
            vec v = vec_load(x + i);
            prefetch_ahead(x + i);
            prefetch_ahead(y + 2 * width + 4 * next);
            prefetch_ahead(y + 2 * width + 4 * next + LANES + LANES);
            store_doubled(y + 2 * i, v);
            store_doubled(y + 2 * (width + i), v);
        }
    }
}

/* Writes `repeats` copies of each of `rows` rows. They are widened together, as one run. */
static void repeat_rows(element *y, const element *x, int64_t rows, int64_t repeats, int64_t across,
                        const struct tile *tile) {
    int64_t columns = tile->columns;
    const element *wide = x + (across == 1 ? tile->column : 0);
    if (across > 1) {
        element *to = repeats == 1 || rows == 1 ? y : tile->scratch;
        widen(to, x, tile->column, rows * columns, across);
        wide = to;
    }
    int64_t done = wide == y;
    copy_block((block_target){y + done * columns, repeats * columns, columns},
               (block_source){wide, columns, 0, 1}, (extent){rows, repeats - done, columns});
}

/* Planes follow each other like rows, so a tile is one stack of rows. */
static void upsample_tile(const void *state, const struct tile *tile) {
    const struct upsample *op = state;
    int64_t down = op->scale.height, across = op->scale.width, columns = tile->columns;
    int64_t width = plane_size(&op->x).width, end = tile->row + tile->planes * tile->rows;
    int64_t max_rows = larger(BAND_ELEMENTS / 2 / columns, 1);
    element *y = tile->output;
    for (int64_t row = tile->row; row < end;) {
        int64_t repeats = smaller(down - row % down, end - row);
        int64_t rows = repeats == down ? smaller((end - row) / down, max_rows) : 1;
        const element *x = (const element *)tile->sources[0] + row / down * width;
        if (across == 2 && repeats == 2 && columns == 2 * width && width >= LANES)
            double_rows(y, x, rows, width);
        else
            repeat_rows(y, x, rows, repeats, across, tile);
        y += rows * repeats * columns;
        row += rows * repeats;
    }
}

static bool plan_upsample(void *state, op_plan *plan, td_error *error) {
    struct upsample *op = state;
    pair from = plane_size(&op->x);
    pair size = {capped_product(from.height, op->scale.height),
                 capped_product(from.width, op->scale.width)};
    if (!plan_planes(plan, &op->x, size, error))
        return false;
    if (nhwc_applies(plan)) {
        const resize_args how = {RESIZE_NEAREST};
        op->filter.down = resize_map(&how, from.height, size.height, 0);
        op->filter.across = resize_map(&how, from.width, size.width, 0);
        plan_nearest_nhwc(FIRST_MEMBER(op, filter), plan);
        return true;
    }
    require_row_major(plan);
    double element_ns = 0.05 * ELEMENT_BYTES + 1.0 / (double)larger(size.width, 1);
    plan_tiles(plan, (tiling){upsample_tile, element_ns, .sources = {&op->x}});
    return true;
}

DEFINE_OPERATOR(upsample_nearest, struct upsample, upsample_args, plan_upsample,
                "Each plane enlarged, with every element repeated into a block.");
