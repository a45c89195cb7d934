#include "kernels/image/yuv.h"

#include "kernels/operator.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/shuffle.h"

static void set_coefficients(struct yuv_frame *frame) {
    /* The shares of red and blue in luma, from ITU-R BT.601 and BT.709. */
    static const double shares[][2] = {{0.299, 0.114}, {0.2126, 0.0722}};
    double red = shares[frame->matrix][0], blue = shares[frame->matrix][1], green = 1 - red - blue;
    double luma = frame->full_range ? 1 : 255.0 / 219, black = frame->full_range ? 0 : 16;
    double chroma = frame->full_range ? 1 : 255.0 / 224;
    double to_red = 2 * (1 - red) * chroma, to_blue = 2 * (1 - blue) * chroma;
    const double from_uv[3][2] = {
        {0, to_red}, {-to_blue * blue / green, -to_red * red / green}, {to_blue, 0}};
    for (int i = 0; i < 3; i++) {
        double offset = -black * luma - 128 * (from_uv[i][0] + from_uv[i][1]);
        frame->rgb[i] = (yuv_coefficients){(float)luma, (float)from_uv[i][0], (float)from_uv[i][1],
                                           (float)offset};
    }
}

bool yuv_prepare(struct yuv_frame *frame, view planes[YUV_PLANES], td_error *error) {
    if (frame->y.rank != 2)
        return td_fail(error, TD_INVALID_ARGUMENT, "y: expected [height, width], got the shape %s",
                       td_shape_phrase(&frame->y).string);
    td_tensor chroma = {
        TD_UINT8, 2, {divide_up(frame->y.shape[0], 2), divide_up(frame->y.shape[1], 2)}};
    if (!require_shape("u", &frame->u, &chroma, error) ||
        !require_shape("v", &frame->v, &chroma, error))
        return false;
    set_coefficients(frame);
    frame->chroma_stride = planes[1].strides[1] == 2 && planes[2].strides[1] == 2 ? 2 : 1;
    for (int i = 0; i < YUV_PLANES; i++) {
        if (planes[i].strides[1] != (i == 0 ? 1 : frame->chroma_stride))
            planes[i] = view_row_major(&planes[i].tensor);
        frame->row_strides[i] = planes[i].tensor.shape[0] > 1 ? planes[i].strides[0] : 0;
    }
    return true;
}

/* A row of each plane. */
typedef struct {
    const uint8_t *y, *u, *v;
} yuv_rows;

typedef struct {
    vec y, u, v;
} yuv_vectors;

static yuv_rows rows_at(const struct yuv_frame *frame, const void *const *planes, int64_t row) {
    return (yuv_rows){(const uint8_t *)planes[0] + row * frame->row_strides[0],
                      (const uint8_t *)planes[1] + row / 2 * frame->row_strides[1],
                      (const uint8_t *)planes[2] + row / 2 * frame->row_strides[2]};
}

#define EVENS_TWICE(lane, unused) ((lane) / 2 * 2)

ALWAYS_INLINE vec spread_chroma(vec samples, int64_t stride) {
    return stride == 2 ? SHUFFLE(samples, samples, EVENS_TWICE, 0) : vec_zip_low(samples, samples);
}

/* LANES pixels from an even column on. The last of a row are read with care, if `at_end`. */
ALWAYS_INLINE yuv_vectors load_pixels(const struct yuv_frame *frame, yuv_rows rows, int64_t column,
                                      int64_t stride, bool at_end) {
    int64_t first = column / 2 * stride, chroma_end = (frame->u.shape[1] - 1) * stride + 1;
    int64_t lumas = at_end ? frame->y.shape[1] - column : LANES;
    int64_t chromas = at_end ? chroma_end - first : LANES;
    return (yuv_vectors){vec_load_bytes(rows.y + column, lumas),
                         spread_chroma(vec_load_bytes(rows.u + first, chromas), stride),
                         spread_chroma(vec_load_bytes(rows.v + first, chromas), stride)};
}

/* Before this column, whole vectors can be loaded from every plane. */
static int64_t end_of_whole_loads(const struct yuv_frame *frame) {
    return frame->y.shape[1] - 2L * LANES;
}

/* Red has no blue term and blue no red one. Leaving those out changes no bit. */
ALWAYS_INLINE vec channel_of(yuv_vectors pixels, yuv_coefficients by, bool has_blue, bool has_red) {
    vec sum = vec_splat(by.offset);
    if (has_red)
        sum = vec_fma(pixels.v, vec_splat(by.red), sum);
    if (has_blue)
        sum = vec_fma(pixels.u, vec_splat(by.blue), sum);
    return vec_fma(pixels.y, vec_splat(by.luma), sum);
}

ALWAYS_INLINE void write_channel(const struct yuv_frame *frame, const struct yuv_run *run,
                                 yuv_coefficients by, uint8_t *to, int64_t stride) {
    yuv_rows rows = rows_at(frame, run->planes, run->row);
    int64_t column = run->columns.first, last = run->columns.last;
    if (column % 2 == 1) {
        vec both = channel_of(load_pixels(frame, rows, column++ - 1, stride, true), by, true, true);
        *to++ = vec_to_bytes(both)[1];
    }
    int64_t end = smaller(end_of_whole_loads(frame), last - LANES);
    for (; column < end; column += LANES, to += LANES)
        vec_store_bytes(
            to, channel_of(load_pixels(frame, rows, column, stride, false), by, true, true), LANES);
    for (; column < last; column += LANES, to += LANES)
        vec_store_bytes(to,
                        channel_of(load_pixels(frame, rows, column, stride, true), by, true, true),
                        last - column);
}

ALWAYS_INLINE void store_pixels(uint8_t *to, yuv_vectors pixels, const yuv_coefficients rgb[3]) {
    byte_words words = vec_to_low_bytes(channel_of(pixels, rgb[0], false, true)) |
                       vec_to_low_bytes(channel_of(pixels, rgb[1], true, true)) << 8 |
                       vec_to_low_bytes(channel_of(pixels, rgb[2], true, false)) << 16;
    memcpy(to, &words, sizeof words);
}

ALWAYS_INLINE void write_pixels(const struct yuv_frame *frame, const struct yuv_run *run,
                                uint8_t *to, int64_t stride) {
    const yuv_coefficients rgb[] = {frame->rgb[0], frame->rgb[1], frame->rgb[2]};
    yuv_rows rows = rows_at(frame, run->planes, run->row);
    yuv_rows next = rows_at(frame, run->planes, run->next_row);
    int64_t column = run->columns.first, last = run->columns.last;
    for (int64_t end = smaller(end_of_whole_loads(frame), last); column < end; column += LANES) {
        __builtin_prefetch(next.y + column);
        __builtin_prefetch(next.u + column / 2 * stride);
        if (stride == 1)
            __builtin_prefetch(next.v + column / 2);
        store_pixels(to, load_pixels(frame, rows, column, stride, false), rgb);
        to += VECTOR_BYTES;
    }
    for (; column < last; column += LANES, to += VECTOR_BYTES)
        store_pixels(to, load_pixels(frame, rows, column, stride, true), rgb);
}

void yuv_to_pixels(const struct yuv_frame *frame, const struct yuv_run *run, uint8_t *to) {
    if (frame->chroma_stride == 2)
        write_pixels(frame, run, to, 2);
    else
        write_pixels(frame, run, to, 1);
}

struct yuv_to_rgb {
    struct yuv_frame frame;
};

static const arg_spec yuv_to_rgb_args[] = {YUV_ARGS(struct yuv_to_rgb, REQUIRED)};

static void yuv_to_rgb_tile(const void *state, const struct tile *tile) {
    const struct yuv_to_rgb *op = state;
    uint8_t *to = tile->output;
    for (int64_t plane = tile->plane; plane < tile->plane + tile->planes; plane++) {
        for (int64_t row = tile->row; row < tile->row + tile->rows; row++, to += tile->columns) {
            struct yuv_run run = {
                tile->inputs, row, row, {tile->column, tile->column + tile->columns}};
            if (op->frame.chroma_stride == 2)
                write_channel(&op->frame, &run, op->frame.rgb[plane], to, 2);
            else
                write_channel(&op->frame, &run, op->frame.rgb[plane], to, 1);
        }
    }
}

static bool plan_yuv_to_rgb(void *state, op_plan *plan, td_error *error) {
    struct yuv_to_rgb *op = state;
    const td_tensor *y = &op->frame.y;
    if (!yuv_prepare(&op->frame, plan->inputs, error) ||
        !plan_shape(plan, y, 0, (integers){3, {3, y->shape[0], y->shape[1]}}, error))
        return false;
    plan_tiles(plan,
               (tiling){yuv_to_rgb_tile, 6.4 / VECTOR_BYTES + 40 / (double)larger(y->shape[1], 1)});
    return true;
}

DEFINE_OPERATOR(yuv_to_rgb, struct yuv_to_rgb, yuv_to_rgb_args, plan_yuv_to_rgb,
                "A YUV 4:2:0 frame as planar RGB, [3, height, width]. With strides, it reads NV12, "
                "NV21 and I420 where they lie.");
