/* Converting a YUV 4:2:0 frame to RGB. Each chroma sample covers a block of 2 by 2 pixels. */
#pragma once

#include "kernels/op_plan.h"
#include "kernels/simd/variant.h"

enum { YUV_PLANES = 3 };

/* A channel is y * luma + u * blue + v * red + offset. */
typedef struct {
    float luma, blue, red, offset;
} yuv_coefficients;

/* The three planes are an operator's first inputs. */
struct yuv_frame {
    td_tensor y, u, v;
    int matrix;
    bool full_range;

    /* yuv_prepare fills in the rest. */
    yuv_coefficients rgb[3];
    int64_t row_strides[YUV_PLANES];
    int64_t chroma_stride; /* 1 as in I420, or 2 as in NV12 */
};

#define YUV_MATRIX_NAMES ((const char *const[]){"bt601", "bt709", NULL})

/* Rows of a schema, for a state with a struct yuv_frame called `frame`. */
#define YUV_PLANE_ARG(state, plane, summary, presence) \
    ARG_IN(state, frame, plane, ARG_TENSOR, summary, presence, .least_rank = 2, .strided = true)
#define YUV_ARGS(state, presence)                                                         \
    YUV_PLANE_ARG(state, y, "luma, as [height, width]", presence),                        \
        YUV_PLANE_ARG(state, u, "blue chroma, of half the size, rounded up", presence),   \
        YUV_PLANE_ARG(state, v, "red chroma, of the same size", presence),                \
        ARG_IN(state, frame, matrix, ARG_CHOICE, "the standard whose coefficients apply", \
               .choices = YUV_MATRIX_NAMES),                                              \
        ARG_IN(state, frame, full_range, ARG_BOOL, "whether values span 0 to 255, as in JPEG")

/* Checks the shapes, and asks for a copy of a plane that cannot be read where it lies. */
bool yuv_prepare(struct yuv_frame *frame, view planes[YUV_PLANES], td_error *error)
    PER_ISA(yuv_prepare);

/* Some pixels of one row. `next_row` is prefetched meanwhile. */
struct yuv_run {
    const void *const *planes;
    int64_t row, next_row;
    range columns;
};

/* Writes yuv_to_rgb's values as R, G, B and a spare byte for each pixel, in whole vectors. The run
 * starts at an even column. */
void yuv_to_pixels(const struct yuv_frame *frame, const struct yuv_run *run, uint8_t *to)
    PER_ISA(yuv_to_pixels);
