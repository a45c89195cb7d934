/* Interpolation is separable, so each axis has a few taps. Those are found for a vector of points
 * at a time, and each point then sums the pixels at all their combinations. */
#include "kernels/sample/pixels.h"
#include "kernels/simd/arithmetic.h"

#include <math.h>

enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { MAX_AXES = 3, MAX_TAPS = 4 };

static const char *const modes[] = {"bilinear", "nearest", "bicubic", NULL};
static const char *const padding_modes[] = {"zeros", "border", "reflection", NULL};
static const int taps_of_mode[] = {2, 1, 4};

struct grid_sample {
    td_tensor x, grid;
    int mode, padding_mode;
    bool align_corners;
    int axes;
    view pixels;
    int64_t points; /* of one image */
};

static const arg_spec grid_sample_args[] = {
    TENSOR_ARG(struct grid_sample, x, "[N, C, H, W], or with one or three such axes",
               .least_rank = 3, .strided = true),
    TENSOR_ARG(struct grid_sample, grid, "[N, rows, columns, 2]: x and then y, from -1 to 1"),
    ARG(struct grid_sample, mode, ARG_CHOICE, "how to interpolate", .choices = modes),
    ARG(struct grid_sample, padding_mode, ARG_CHOICE, "what lies outside the picture",
        .choices = padding_modes),
    ARG(struct grid_sample, align_corners, ARG_BOOL,
        "whether -1 and 1 are the centres of the outer pixels, rather than their edges"),
};

/* One axis of a vector of points. A tap that reads nothing has the index -1. */
typedef struct {
    mask indices[MAX_TAPS];
    vec weights[MAX_TAPS];
} axis_taps;

/* Moves whole numbers into the axis. NaN is outside. */
static mask pad_indices(const struct grid_sample *op, vec at, int64_t length) {
    const element last = (element)(length - 1);
    if (op->padding_mode == BORDER)
        at = vec_min(vec_splat(last), vec_max(vec_splat(0), at));
    if (op->padding_mode == REFLECTION) {
        element mirror = op->align_corners ? 2 * last : 2 * last + 1;
        element period = (element)fmax(op->align_corners ? mirror : mirror + 1, 1);
        at -= period * vec_floor(at / period);
        at = vec_select((mask)(at > last), mirror - at, at);
    }
    mask inside = (mask)(at >= 0) & (mask)(at <= last);
    return __builtin_convertvector(vec_select(inside, at, vec_splat(-1)), mask);
}

/* Keys' cubic with a = -3/4, within one pixel of the point and beyond that. */
ALWAYS_INLINE vec near_cubic(vec t) {
    return ((element)1.25 * t - (element)2.25) * t * t + 1;
}

ALWAYS_INLINE vec far_cubic(vec t) {
    return (((element)-0.75 * t + (element)3.75) * t - 6) * t + 3;
}

static void find_taps(const struct grid_sample *op, vec given, int64_t length, axis_taps *taps) {
    vec at = op->align_corners ? (given + 1) / 2 * (element)(length - 1)
                               : ((given + 1) * (element)length - 1) / 2;
    vec first = op->mode == NEAREST ? vec_round(at) : vec_floor(at);
    vec t = vec_keep((mask)(vec_abs(at) < ELEMENT_INFINITY), at - first);
    taps->weights[0] = op->mode == NEAREST ? vec_splat(1) : 1 - t;
    taps->weights[1] = t;
    if (op->mode == BICUBIC) {
        first -= 1;
        taps->weights[0] = far_cubic(t + 1);
        taps->weights[1] = near_cubic(t);
        taps->weights[2] = near_cubic(1 - t);
        taps->weights[3] = far_cubic(2 - t);
    }
    for (int tap = 0; tap < taps_of_mode[op->mode]; tap++)
        taps->indices[tap] = pad_indices(op, first + (element)tap, length);
}

typedef struct {
    int64_t offset;
    element weight;
} pixel_term;

/* Lists the pixels that the point in one lane reads, and returns how many there are. */
ALWAYS_INLINE int list_terms(const struct grid_sample *op, const axis_taps *taps, int axes,
                             int tap_count, int64_t lane, pixel_term *terms) {
    int count = 0, combinations = 1;
    for (int axis = 0; axis < axes; axis++)
        combinations *= tap_count;
    _Pragma("GCC unroll 4") for (int combination = 0; combination < combinations; combination++) {
        pixel_term term = {0, 1};
        bool is_read = true;
        for (int axis = 0, rest = combination; axis < axes; axis++, rest /= tap_count) {
            int64_t index = taps[axis].indices[rest % tap_count][lane];
            is_read &= index >= 0;
            term.offset += index * op->pixels.strides[axes + 1 - axis];
            term.weight *= taps[axis].weights[rest % tap_count][lane];
        }
        if (is_read && term.weight != 0)
            terms[count++] = term;
    }
    return count;
}

/* Samples up to a vector of points of one image. */
ALWAYS_INLINE void sample_points(const struct grid_sample *op, int axes, int tap_count,
                                 const element *image, const element *grid, int64_t points,
                                 int64_t channels, element *y) {
    axis_taps taps[MAX_AXES];
    for (int axis = 0; axis < axes; axis++) {
        vec given = {0};
        for (int64_t lane = 0; lane < points; lane++)
            given[lane] = grid[lane * axes + axis];
        find_taps(op, given, op->x.shape[axes + 1 - axis], &taps[axis]);
    }
    for (int64_t lane = 0; lane < points; lane++, y += channels) {
        pixel_term terms[MAX_TAPS * MAX_TAPS * MAX_TAPS];
        int count = list_terms(op, taps, axes, tap_count, lane, terms);
        for (int64_t c = 0; c < channels; c += LANES) {
            vec sum = {0};
            for (int i = 0; i < count; i++)
                sum = vec_fma(vec_load_up_to(image + terms[i].offset + c, channels - c),
                              vec_splat(terms[i].weight), sum);
            vec_store_up_to(y + c, vec_plain_nan(sum), channels - c);
        }
    }
}

static void grid_sample_tile(const void *state, const struct tile *tile) {
    const struct grid_sample *op = state;
    const int64_t channels = tile->columns, end = tile->row + tile->rows;
    element *y = tile->output;
    for (int64_t n = tile->plane; n < tile->plane + tile->planes; n++) {
        const element *image =
            (const element *)tile->inputs[0] + n * op->pixels.strides[0] + tile->column;
        for (int64_t point = tile->row; point < end; point += LANES) {
            const element *grid =
                (const element *)tile->inputs[1] + (n * op->points + point) * op->axes;
            int64_t points = smaller(end - point, LANES);
            if (op->axes == 2 && op->mode == BILINEAR)
                sample_points(op, 2, 2, image, grid, points, channels, y);
            else
                sample_points(op, op->axes, taps_of_mode[op->mode], image, grid, points, channels,
                              y);
            y += points * channels;
        }
    }
}

static bool check_shapes(const struct grid_sample *op, td_error *error) {
    const td_tensor *x = &op->x, *grid = &op->grid;
    if (op->axes > MAX_AXES)
        return td_fail(error, TD_UNSUPPORTED, "x: %d spatial axes are not supported, only 1 to %d",
                       op->axes, MAX_AXES);
    if (grid->rank != x->rank || grid->shape[0] != x->shape[0] ||
        grid->shape[grid->rank - 1] != op->axes)
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "grid: expected the batch and the rank of x, %s, and a last axis of %d; got %s",
            td_shape_phrase(x).string, op->axes, td_shape_phrase(grid).string);
    /* An index must be a whole number of the call's dtype. */
    for (int axis = 2; axis < x->rank; axis++) {
        if (x->shape[axis] < 1 || (double)x->shape[axis] > LEAST_WHOLE)
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "x: expected spatial axes of 1 to 2^%d elements, got %s", MANTISSA_BITS,
                           td_shape_phrase(x).string);
    }
    return true;
}

static bool plan_grid_sample(void *state, op_plan *plan, td_error *error) {
    struct grid_sample *op = state;
    op->axes = op->x.rank - 2;
    integers size = {op->axes};
    memcpy(size.items, op->grid.shape + 1, (size_t)op->axes * sizeof *size.items);
    if (!check_shapes(op, error) || !plan_shape(plan, &op->x, 2, size, error))
        return false;
    op->pixels = pixel_layout(&op->x);
    op->points = td_axes_count(&op->grid, 1, op->axes + 1);
    double terms = pow(taps_of_mode[op->mode], op->axes);
    double pixel_ns = 4 + 2 * terms, channels = (double)larger(op->x.shape[1], 1);
    plan_pixel_tiles(plan, grid_sample_tile, 0.03 * ELEMENT_BYTES * terms + pixel_ns / channels);
    return true;
}

DEFINE_OPERATOR(grid_sample, struct grid_sample, grid_sample_args, plan_grid_sample,
                "The values of x at the points of a grid, as PyTorch's grid_sample.");
