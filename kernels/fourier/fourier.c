/* Discrete Fourier transforms of any length. A complex number is a last axis of 2.
 *
 * The transform's matrix is factored, with a sparse matrix for each factor of the length
 * (Stockham's form). So a prime length is one plain product. Each lane of a vector has a transform
 * of its own, and LANES of them are a group. A group is loaded, multiplied by each factor and
 * stored. Those stages are one item in scratch memory, or if that would take too long, each is a
 * round in the workspace.
 *
 * The arithmetic is in float64 for either dtype. In float32, a bin that is tiny beside the others
 * often cancels to exactly 0, and a model that takes its phase as atan(im / re) then gives NaN.
 *
 * The libraries that Debian has allocate memory and cannot be interrupted, which no kernel may. */
#include "kernels/operator.h"
#include "kernels/unaligned.h"

#include <math.h>

enum {
    MAX_FACTORS = 40,
    LARGEST_FACTOR = 1 << 18, /* one output of it fits in an item */
    ITEM_TERMS = 1 << 17,
    ITEM_ROOTS = 1024,
};

static const double TERM_NS = 0.8, ROOT_NS = 30;

typedef struct {
    vec re, im;
} complex_vec;

typedef struct {
    element re, im;
} root;

struct fourier {
    td_tensor x, window;
    int64_t n, hop_length;
    bool onesided, complex_input;

    bool inverse;
    bool mirrors; /* the input is the first half of a spectrum whose signal is real */
    int64_t length, input_parts; /* of each signal; a number has 1 part, or 2 if it is complex */
    int64_t frames, transforms;  /* in each signal, and in all */
    int64_t bins, output_parts;  /* of each transform's result */
    int64_t factors[MAX_FACTORS], factor_count;
    int64_t item_points; /* where stages are rounds */
};

/* The workspace starts with the powers of the n-th root of unity. Each angle is first reduced to a
 * quarter turn, so that 1, i, -1 and -i are exact. */
static void list_roots(const void *state, const struct work *work) {
    const struct fourier *op = state;
    root *roots = work->workspace;
    for (int64_t i = work->first * ITEM_ROOTS; i < smaller(work->last * ITEM_ROOTS, op->n); i++) {
        double angle = M_PI_2 * (double)(4 * i % op->n) / (double)op->n;
        root turned = {cos(angle), sin(angle)};
        for (int64_t quarters = 4 * i / op->n; quarters > 0; quarters--)
            turned = (root){-turned.im, turned.re};
        roots[i] = (root){turned.re, op->inverse ? turned.im : -turned.im};
    }
}

/* Takes element number `offset` of each lane's signal. */
ALWAYS_INLINE vec gather_part(const void *const *starts, td_dtype dtype, int64_t offset) {
#define PART_AS(lane, type) ((const type *)starts[lane])[offset]
    return dtype == TD_FLOAT32 ? (vec){EACH_LANE(PART_AS, any_float32)}
                               : (vec){EACH_LANE(PART_AS, any_float64)};
}

/* Signals that are shorter than the transform go on with zeros. */
static void load_points(const struct fourier *op, const struct work *work, int64_t group,
                        range points, complex_vec *to) {
    const td_dtype dtype = op->x.dtype;
    const int64_t number_bytes = op->input_parts * (int64_t)td_dtype_size(dtype);
    const void *starts[LANES], *window = op->window.dtype ? work->inputs[1] : NULL;
    for (int lane = 0; lane < LANES; lane++) {
        int64_t number = smaller(group * LANES + lane, op->transforms - 1);
        int64_t start = number / op->frames * op->length + number % op->frames * op->hop_length;
        starts[lane] = (const char *)work->inputs[0] + start * number_bytes;
    }
    for (int64_t i = points.first; i < points.last; i++) {
        int64_t from = op->mirrors ? smaller(i, op->n - i) : i;
        complex_vec point = {{0}, {0}};
        if (from < op->length)
            point.re = gather_part(starts, dtype, from * op->input_parts);
        if (from < op->length && op->input_parts == 2 && !(op->mirrors && 2 * i % op->n == 0))
            point.im = gather_part(starts, dtype, from * 2 + 1) * (from == i ? 1. : -1.);
        if (window) {
            double weight = dtype == TD_FLOAT32 ? ((const any_float32 *)window)[i]
                                                : ((const any_float64 *)window)[i];
            point = (complex_vec){point.re * weight, point.im * weight};
        }
        to[i] = point;
    }
}

/* The product of the factors before number `number`. */
static int64_t factors_before(const struct fourier *op, int64_t number) {
    int64_t product = 1;
    for (int64_t i = 0; i < number; i++)
        product *= op->factors[i];
    return product;
}

/* Gives some points of the product with factor number `number`. Output (p * radix + k) * done + q
 * sums the inputs j * stride + p * done + q. */
static void multiply_points(const struct fourier *op, const root *roots, int64_t number,
                            range points, const complex_vec *from, complex_vec *to) {
    const int64_t n = op->n, radix = op->factors[number], stride = n / radix;
    const int64_t done = factors_before(op, number);
    int64_t q = points.first % done, k = points.first / done % radix;
    int64_t p = points.first / done / radix;
    for (int64_t i = points.first; i < points.last; i++) {
        const complex_vec *x = from + p * done + q;
        vec re_re = {0}, im_im = {0}, re_im = {0}, im_re = {0};
        for (int64_t j = 0, power = done * k * p; j < radix; j++, x += stride) {
            vec re = vec_splat(roots[power].re), im = vec_splat(roots[power].im);
            re_re = vec_fma(x->re, re, re_re);
            im_im = vec_fma(x->im, im, im_im);
            re_im = vec_fma(x->re, im, re_im);
            im_re = vec_fma(x->im, re, im_re);
            power += k * stride;
            power -= power >= n ? n : 0;
        }
        to[i] = (complex_vec){re_re - im_im, re_im + im_re};
        q = q + 1 < done ? q + 1 : 0;
        k = q > 0 ? k : k + 1 < radix ? k + 1 : 0;
        p += q == 0 && k == 0;
    }
}

ALWAYS_INLINE complex_vec rotate(vec re, vec im, root by) {
    return (complex_vec){vec_fma(re, vec_splat(by.re), im * -by.im),
                         vec_fma(im, vec_splat(by.re), re * by.im)};
}

/* The same for a factor of 4, whose four outputs share their sums. Each fourth point stands for one
 * such butterfly. */
static void multiply_butterflies(const struct fourier *op, const root *roots, int64_t number,
                                 range points, const complex_vec *from, complex_vec *to) {
    const int64_t stride = op->n / 4, done = factors_before(op, number);
    const int64_t second = op->inverse ? 3 * stride : stride, fourth = op->n - second;
    for (int64_t i = points.first / 4, q = i % done; i < points.last / 4; i++) {
        const complex_vec a = from[i], b = from[i + second];
        const complex_vec c = from[i + 2 * stride], d = from[i + fourth];
        const complex_vec even = {a.re + c.re, a.im + c.im}, even_gap = {a.re - c.re, a.im - c.im};
        const complex_vec odd = {b.re + d.re, b.im + d.im}, odd_gap = {b.re - d.re, b.im - d.im};
        const int64_t power = i - q;
        complex_vec *y = to + 4 * power + q;
        y[0] = (complex_vec){even.re + odd.re, even.im + odd.im};
        y[done] = rotate(even_gap.re + odd_gap.im, even_gap.im - odd_gap.re, roots[power]);
        y[2 * done] = rotate(even.re - odd.re, even.im - odd.im, roots[2 * power]);
        y[3 * done] = rotate(even_gap.re - odd_gap.im, even_gap.im + odd_gap.re, roots[3 * power]);
        q = q + 1 < done ? q + 1 : 0;
    }
}

static void store_points(const struct fourier *op, const struct work *work, int64_t group,
                         range points, const complex_vec *from) {
    const int64_t parts = op->output_parts, stride = op->bins * parts;
    const int64_t lanes = smaller(op->transforms - group * LANES, LANES);
    for (int64_t i = points.first; i < smaller(points.last, op->bins); i++) {
        int64_t first = group * LANES * stride + i * parts - work->output_start;
        for (int64_t part = 0; part < parts; part++) {
            bool is_real = op->input_parts == 1 && 2 * i == op->n; /* but for rounding */
            vec v = !part ? from[i].re : is_real ? vec_splat(0) : from[i].im;
            v = vec_plain_nan(op->inverse ? v / (element)op->n : v);
            for (int64_t lane = 0, at = first + part; lane < lanes; lane++, at += stride) {
                if (op->x.dtype == TD_FLOAT32)
                    ((any_float32 *)work->output)[at] = (float)v[lane];
                else
                    ((any_float64 *)work->output)[at] = v[lane];
            }
        }
    }
}

static int64_t stage_count(const struct fourier *op) {
    return op->factor_count + 2;
}

/* Stages take turns with two buffers of n points. */
static void run_stage(const struct fourier *op, const struct work *work, int64_t group,
                      int64_t stage, range points, complex_vec *buffers) {
    complex_vec *to = buffers + stage % 2 * op->n, *from = buffers + (stage + 1) % 2 * op->n;
    if (stage == 0)
        load_points(op, work, group, points, to);
    else if (stage > op->factor_count)
        store_points(op, work, group, points, from);
    else if (op->factors[stage - 1] == 4)
        multiply_butterflies(op, work->workspace, stage - 1, points, from, to);
    else
        multiply_points(op, work->workspace, stage - 1, points, from, to);
}

static void run_groups(const void *state, const struct work *work) {
    const struct fourier *op = state;
    for (int64_t group = work->first; group < work->last; group++) {
        for (int64_t stage = 0; stage < stage_count(op); stage++)
            run_stage(op, work, group, stage, (range){0, op->n}, work->scratch);
    }
}

static int64_t root_bytes(const struct fourier *op) {
    return round_up(op->n * (int64_t)sizeof(root), 64);
}

static void run_round(const void *state, const struct work *work) {
    const struct fourier *op = state;
    range points = {work->first * op->item_points, smaller(work->last * op->item_points, op->n)};
    run_stage(op, work, work->round / stage_count(op), work->round % stage_count(op), points,
              (complex_vec *)((char *)work->workspace + root_bytes(op)));
}

static int64_t group_start(const void *state, int64_t group) {
    const struct fourier *op = state;
    return group * LANES * op->bins * op->output_parts;
}

/* A factor of 4 has as many terms as two of 2, in half the passes. */
static bool find_factors(struct fourier *op, td_error *error) {
    int64_t rest = op->n;
    for (; rest % 4 == 0; rest /= 4)
        op->factors[op->factor_count++] = 4;
    for (int64_t factor = 2; rest > 1 && factor <= LARGEST_FACTOR; factor++) {
        for (; rest % factor == 0; rest /= factor)
            op->factors[op->factor_count++] = factor;
    }
    return rest == 1 ||
           td_fail(error, TD_UNSUPPORTED,
                   "the length %" PRId64 " has a prime factor above 2^18, which is not supported",
                   op->n);
}

static bool plan_work(struct fourier *op, op_plan *plan, td_error *error) {
    if (td_tensor_count(&plan->results[0]) == 0)
        return true;
    if (!find_factors(op, error))
        return false;
    op->transforms = td_tensor_count(&plan->results[0]) / (op->bins * op->output_parts);
    int64_t terms = 2 * (int64_t)LANES, largest = LANES; /* loading and storing count as that */
    for (int64_t i = 0; i < op->factor_count; i++) {
        terms += op->factors[i];
        largest = larger(largest, op->factors[i]);
    }
    int64_t groups = divide_up(op->transforms, LANES);
    int64_t buffer_bytes = 2 * op->n * (int64_t)sizeof(complex_vec);
    plan->flops = 5 * (double)op->transforms * (double)op->n * log2((double)op->n);
    plan->workspace_bytes = root_bytes(op);
    plan_phase(plan, list_roots, divide_up(op->n, ITEM_ROOTS),
               (double)smaller(op->n, ITEM_ROOTS) * ROOT_NS);
    if (buffer_bytes <= SCRATCH_BYTES && op->n * terms <= 8 * (int64_t)ITEM_TERMS) {
        plan_phase(plan, run_groups, groups, (double)(op->n * terms) * TERM_NS);
        plan->groups.items = 1;
        plan->groups.start = group_start;
        return true;
    }
    op->item_points = larger(ITEM_TERMS / largest, 1);
    plan->workspace_bytes += buffer_bytes;
    double item_ns = (double)(op->item_points * terms) * TERM_NS / (double)stage_count(op);
    return plan_rounds(
        plan,
        (op_phase){run_round, divide_up(op->n, op->item_points), item_ns, groups * stage_count(op)},
        error);
}

/* Finds the signals, and returns how many axes come before theirs, or -1. */
static int find_signals(struct fourier *op, td_error *error) {
    int axis = op->x.rank - 1 - op->complex_input;
    op->input_parts = op->complex_input ? op->x.shape[axis + 1] : 1;
    op->length = op->x.shape[axis];
    op->frames = 1;
    if (op->input_parts == 1 || op->input_parts == 2)
        return axis;
    td_error_set(error, TD_INVALID_ARGUMENT,
                 "x: expected a last axis of 2, or of 1 for real numbers; got %s",
                 td_shape_phrase(&op->x).string);
    return -1;
}

static bool plan_transform(struct fourier *op, op_plan *plan, td_error *error) {
    int axis = find_signals(op, error);
    if (axis < 0)
        return false;
    if (op->n == 0)
        op->n = op->mirrors ? 2 * (op->length - 1) : op->length;
    if (op->n < 1)
        return td_fail(error, TD_INVALID_ARGUMENT, "x: the shape %s has too few points",
                       td_shape_phrase(&op->x).string);
    op->bins = op->onesided ? op->n / 2 + 1 : op->n;
    op->output_parts = op->mirrors ? 1 : 2;
    return plan_shape(plan, &op->x, axis, (integers){(int)op->output_parts, {op->bins, 2}},
                      error) &&
           plan_work(op, plan, error);
}

#define LENGTH_ARG(summary) ARG(struct fourier, n, ARG_INTEGER, summary, OPTIONAL, .least = 1)
#define CUT_OR_PADDED "the length to which x is cut, or padded with zeros"

static const arg_spec complex_args[] = {
    PLANES_ARG(struct fourier, x, "[..., length, 2], or real numbers as [..., length, 1]"),
    LENGTH_ARG(CUT_OR_PADDED),
};

static const arg_spec rfft_args[] = {
    TENSOR_ARG(struct fourier, x, "real signals, [..., length]", .least_rank = 1),
    LENGTH_ARG(CUT_OR_PADDED),
};

static const arg_spec irfft_args[] = {
    PLANES_ARG(struct fourier, x, "the first halves of spectra, [..., bins, 2]"),
    LENGTH_ARG("the result's length; 2 * (bins - 1) if absent"),
};

#define DEFINE_TRANSFORM(name, args, is_inverse, is_real, summary)         \
    static bool plan_##name(void *state, op_plan *plan, td_error *error) { \
        struct fourier *op = state;                                        \
        op->inverse = is_inverse;                                          \
        op->mirrors = (is_real) && op->inverse;                            \
        op->onesided = (is_real) && !op->inverse;                          \
        op->complex_input = !op->onesided;                                 \
        return plan_transform(op, plan, error);                            \
    }                                                                      \
    DEFINE_OPERATOR(name, struct fourier, args, plan_##name, summary)

DEFINE_TRANSFORM(fft, complex_args, false, false, "The discrete Fourier transform.");
DEFINE_TRANSFORM(ifft, complex_args, true, false, "The inverse of fft.");
DEFINE_TRANSFORM(rfft, rfft_args, false, true, "The first n / 2 + 1 bins of a real signal's fft.");
DEFINE_TRANSFORM(irfft, irfft_args, true, true, "The inverse of rfft.");

static const arg_spec stft_args[] = {
    TENSOR_ARG(struct fourier, x, "real signals, [..., length]", .least_rank = 1),
    {"n_fft", offsetof(struct fourier, n), ARG_INTEGER, "a frame's length", REQUIRED, .least = 1},
    ARG(struct fourier, hop_length, ARG_INTEGER, "between frames; n_fft / 4 if absent", OPTIONAL,
        .least = 1),
    ARG(struct fourier, window, ARG_TENSOR, "multiplies each frame, [n_fft]", OPTIONAL),
    ARG(struct fourier, onesided, ARG_BOOL, "keeps only the first n_fft / 2 + 1 bins",
        .fallback = true),
    ARG(struct fourier, complex_input, ARG_BOOL, "whether x is as in fft", .internal = true),
};

static bool plan_stft(void *state, op_plan *plan, td_error *error) {
    struct fourier *op = state;
    op->complex_input &= op->x.rank > 1;
    int axis = find_signals(op, error);
    if (axis < 0 || (op->window.dtype &&
                     !require_shape("window", &op->window, &(td_tensor){0, 1, {op->n}}, error)))
        return false;
    if (op->n > op->length)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "x: expected at least the %" PRId64 " samples of a frame, got %" PRId64,
                       op->n, op->length);
    if (op->hop_length == 0)
        op->hop_length = larger(op->n / 4, 1);
    op->frames = (op->length - op->n) / op->hop_length + 1;
    op->bins = op->onesided ? op->n / 2 + 1 : op->n;
    op->output_parts = 2;
    return plan_shape(plan, &op->x, axis, (integers){3, {op->frames, op->bins, 2}}, error) &&
           plan_work(op, plan, error);
}

DEFINE_OPERATOR(stft, struct fourier, stft_args, plan_stft,
                "The Fourier transforms of overlapping frames, as [..., frames, bins, 2].");
