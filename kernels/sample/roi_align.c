/* Each box is cut into bins, and each bin pools a grid of bilinear samples. */
#include "kernels/index/indices.h"
#include "kernels/sample/pixels.h"
#include "kernels/simd/runs.h"

#include <math.h>

enum { MAX_SAMPLING_RATIO = 256 };
enum { X, BOXES, INDICES };

struct roi_align {
    td_tensor x, boxes, indices;
    pair output_size;
    double spatial_scale;
    int64_t sampling_ratio;
    bool aligned, largest_term;
};

static const arg_spec roi_align_args[] = {
    TENSOR_ARG(struct roi_align, x, "[N, C, H, W]", .strided = true),
    TENSOR_ARG(struct roi_align, boxes, "[K, 4]: the corners x1, y1, x2, y2"),
    ARG(struct roi_align, output_size, ARG_PAIR, "the bins of each box", REQUIRED, .least = 1),
    ARG(struct roi_align, indices, ARG_TENSOR, "each box's image, [K]; needed if N is not 1",
        OPTIONAL, .any_dtype = true),
    ARG(struct roi_align, spatial_scale, ARG_FLOAT, "multiplies the corners", .fallback = 1,
        .finite = true),
    ARG(struct roi_align, sampling_ratio, ARG_INTEGER,
        "the samples along each side of a bin; 0 or less takes one for each pixel",
        .least = ANY_INTEGER),
    ARG(struct roi_align, aligned, ARG_BOOL, "whether the corners are moved back by half a pixel"),
    ARG(struct roi_align, largest_term, ARG_BOOL,
        "whether a bin is its largest weighted pixel, as in ONNX's mode max", .internal = true),
};

/* One axis of a bin. Samples that lie over a pixel outside the picture count as 0. */
typedef struct {
    element start, size, count;
    int64_t length; /* of the picture */
    range samples;  /* has all that are inside */
} bin_axis;

static bin_axis cut_axis(const struct roi_align *op, const element *corners, int64_t bins,
                         int64_t bin, int64_t length) {
    const element shift = op->aligned ? (element)0.5 : 0, scale = (element)op->spatial_scale;
    element start = corners[0] * scale - shift, size = corners[2] * scale - shift - start;
    size = (!op->aligned && size < 1 ? 1 : size) / (element)bins;
    bin_axis axis = {start + (element)bin * size, size, .length = length};
    if (op->sampling_ratio > 0) {
        axis.count = (element)op->sampling_ratio;
        axis.samples.last = op->sampling_ratio;
        return axis;
    }
    /* Several samples are from half a pixel to a whole one apart, so a huge box has few inside. */
    axis.count = (element)fmax(ceil(size), 0);
    double first = axis.count > 1 ? floor((-2 - (double)axis.start) * axis.count / size) : 0;
    first = fmin(fmax(first, 0), 0x1p60);
    double count = fmin(fmax(axis.count - first, 0), (double)(2 * length + 8));
    axis.samples = (range){(int64_t)first, (int64_t)first + (int64_t)count};
    return axis;
}

/* The two pixels around a sample, and the weight of the second. */
typedef struct {
    int64_t low, high;
    element weight;
} neighbours;

ALWAYS_INLINE bool find_neighbours(const bin_axis *axis, int64_t sample, neighbours *found) {
    element at = axis->start + ((element)sample + (element)0.5) * axis->size / axis->count;
    if (!(at >= -1 && at <= (element)axis->length))
        return false;
    at = at > 0 ? at : 0;
    int64_t low = smaller((int64_t)at, axis->length - 1), high = smaller(low + 1, axis->length - 1);
    *found = (neighbours){low, high, high > low ? at - (element)low : 0};
    return true;
}

/* Takes one sample into a bin's totals, of which it may be the first. */
ALWAYS_INLINE void take_sample(const struct roi_align *op, const element *image, neighbours row,
                               neighbours column, int64_t channels, bool is_first, element *y) {
    const int64_t pixel = op->x.shape[1], width = op->x.shape[3];
    const element *pixels[] = {image + (row.low * width + column.low) * pixel,
                               image + (row.low * width + column.high) * pixel,
                               image + (row.high * width + column.low) * pixel,
                               image + (row.high * width + column.high) * pixel};
    const element weights[] = {(1 - row.weight) * (1 - column.weight),
                               (1 - row.weight) * column.weight, row.weight * (1 - column.weight),
                               row.weight * column.weight};
    const bool takes_largest = op->largest_term;
    const vec nothing = vec_splat(takes_largest ? (element)-INFINITY : 0);
    for (int64_t c = 0; c < channels; c += LANES) {
        vec total = is_first ? nothing : vec_load_up_to(y + c, channels - c);
        UNROLL
        for (int i = 0; i < 4; i++) {
            vec x = vec_load_up_to(pixels[i] + c, channels - c);
            total = takes_largest ? vec_max(x * weights[i], total)
                                  : vec_fma(x, vec_splat(weights[i]), total);
        }
        vec_store_up_to(y + c, total, channels - c);
    }
}

static void pool_bin(const struct roi_align *op, const element *image, const bin_axis *down,
                     const bin_axis *across, int64_t channels, element *y) {
    int64_t taken = 0;
    neighbours row, column;
    for (int64_t i = down->samples.first; i < down->samples.last; i++) {
        if (!find_neighbours(down, i, &row))
            continue;
        for (int64_t j = across->samples.first; j < across->samples.last; j++) {
            if (find_neighbours(across, j, &column))
                take_sample(op, image, row, column, channels, taken++ == 0, y);
        }
    }
    if (taken == 0) {
        fill_run(y, 0, channels);
        return;
    }
    const element count = down->count * across->count;
    for (int64_t c = 0; c < channels; c += LANES) {
        vec total = vec_load_up_to(y + c, channels - c);
        total = !op->largest_term        ? total / count
                : (element)taken < count ? vec_relu(total)
                                         : total;
        vec_store_up_to(y + c, vec_plain_nan(total), channels - c);
    }
}

/* A plane is a box, and a row is a bin. */
static void roi_align_tile(const void *state, const struct tile *tile) {
    const struct roi_align *op = state;
    const int64_t *shape = op->x.shape;
    const pair bins = op->output_size;
    element *y = tile->output;
    for (int64_t k = tile->plane; k < tile->plane + tile->planes; k++) {
        int64_t n = op->indices.dtype ? read_index(tile->inputs[INDICES], op->indices.dtype, k,
                                                   shape[0], tile->error)
                                      : 0;
        if (n < 0)
            return;
        const element *corners = (const element *)tile->inputs[BOXES] + 4 * k;
        const element *image =
            (const element *)tile->inputs[X] + n * shape[1] * shape[2] * shape[3] + tile->column;
        for (int64_t bin = tile->row; bin < tile->row + tile->rows; bin++, y += tile->columns) {
            bin_axis down = cut_axis(op, corners + 1, bins.height, bin / bins.width, shape[2]);
            bin_axis across = cut_axis(op, corners, bins.width, bin % bins.width, shape[3]);
            pool_bin(op, image, &down, &across, tile->columns, y);
        }
    }
}

static bool check_arguments(const struct roi_align *op, td_error *error) {
    if (op->x.rank != 4 || op->x.shape[2] == 0 || op->x.shape[3] == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: expected [N, C, H, W] with pixels, got %s",
                       td_shape_phrase(&op->x).string);
    if (op->sampling_ratio > MAX_SAMPLING_RATIO)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "sampling_ratio: expected at most %d, got %" PRId64, MAX_SAMPLING_RATIO,
                       op->sampling_ratio);
    int64_t count = op->boxes.rank ? op->boxes.shape[0] : 1;
    if (!require_shape("boxes", &op->boxes, &(td_tensor){0, 2, {count, 4}}, error))
        return false;
    if (!op->indices.dtype)
        return op->x.shape[0] == 1 ||
               td_fail(error, TD_INVALID_ARGUMENT,
                       "indices is missing, and x has %" PRId64 " images", op->x.shape[0]);
    return require_indices(&op->indices, error) &&
           require_shape("indices", &op->indices, &(td_tensor){0, 1, {count}}, error);
}

static bool plan_roi_align(void *state, op_plan *plan, td_error *error) {
    struct roi_align *op = state;
    const int64_t *shape = op->x.shape;
    const pair bins = op->output_size;
    if (!check_arguments(op, error) ||
        !plan_shape(plan, &op->boxes, 1, (integers){3, {shape[1], bins.height, bins.width}}, error))
        return false;
    /* Only the boxes tell how many samples there are. This is for one of a quarter of the picture.
     */
    double samples =
        op->sampling_ratio > 0
            ? (double)(op->sampling_ratio * op->sampling_ratio)
            : (double)(divide_up(shape[2], 2 * bins.height) * divide_up(shape[3], 2 * bins.width));
    double sample_ns = 0.06 * ELEMENT_BYTES + 8 / (double)larger(shape[1], 1);
    plan_pixel_tiles(plan, roi_align_tile, (1 + samples) * sample_ns);
    return true;
}

DEFINE_OPERATOR(roi_align, struct roi_align, roi_align_args, plan_roi_align,
                "Each box of a picture, averaged into bins, as torchvision's roi_align.");
