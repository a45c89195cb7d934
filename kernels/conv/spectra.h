/* Takes tiles of planes to their spectra, which are their values at Winograd's points, and
 * back. A vector's lanes are channels, so a plane of any width fills them. */
#pragma once

#include "kernels/conv/scheme.h"

enum {
    SPECTRUM = POINTS * POINTS, /* at most */
    MOST_TILES = 48,            /* at a time */
    MOST_CHANNELS = 128,
    /* The elements of the largest `spectra`. */
    SPECTRA_SCRATCH = SPECTRUM * (MOST_TILES * (MOST_CHANNELS + LINE_ELEMENTS) + LINE_ELEMENTS),
};

/* For each point, a matrix with a row for each tile and a column for each channel. */
typedef struct {
    element *data;
    int64_t point_step, pitch;
} spectra;

static inline spectra spectra_at(element *data, int64_t rows, int64_t channels) {
    int64_t pitch = odd_pitch(channels);
    return (spectra){data, odd_pitch(rows * pitch), pitch};
}

/* Tiles are numbered through images, rows and columns. */
typedef struct {
    element *data; /* the first channel of the first image */
    int64_t channels;
    int64_t image_step, channel_step, row_stride;
    pair size;   /* no cell outside this is touched */
    pair origin; /* the first tile's first cell, which may be outside */
    scheme grid;
} tiled_planes;

/* A tensor's planes from one image on, still without channels or tiles. */
static inline tiled_planes tile_planes(const td_tensor *tensor, int64_t image) {
    pair size = plane_size(tensor);
    int64_t plane = size.height * size.width, image_step = channel_count(tensor) * plane;
    return (tiled_planes){
        (element *)tensor->data + image * image_step, 0, image_step, plane, size.width, size};
}

/* Takes as many cells for each tile as there are points, so that they overlap. */
void input_spectra(const spectra *to, const tiled_planes *from, range tiles)
    PER_VARIANT(input_spectra);

/* Takes each tile's own cells, to POINTS points. */
void gradient_spectra(const spectra *to, const tiled_planes *from, range tiles)
    PER_VARIANT(gradient_spectra);

/* Products, as each tile's own cells. `bias` has an element for each channel, or is NULL. */
void invert_spectra(const tiled_planes *to, const spectra *from, range tiles, const element *bias,
                    bool rectify) PER_VARIANT(invert_spectra);

/* A guess at the time that any of these takes for one tile of POINTS points. */
static inline double spectrum_ns(int64_t channels) {
    return 60 * (double)divide_up(channels, LANES);
}
