/* Which element each element of a padded plane is a copy of: the one index map under every mode. */
#pragma once

#include "kernels/counts.h"
#include "kernels/schema.h"

typedef enum { PAD_CONSTANT, PAD_REPLICATE, PAD_REFLECT, PAD_CIRCULAR } pad_mode;

extern const char *const pad_mode_names[];

/* Rows of a schema. */
#define PAD_SIDES_ARG(state)                                                                    \
    ARG(state, pads, ARG_PADS, "elements added on each side; a negative count crops", REQUIRED, \
        .least = ANY_INTEGER, .is_length = true)
#define PAD_MODE_ARG(state) \
    ARG(state, mode, ARG_CHOICE, "what the added elements hold", .choices = pad_mode_names)

/* Of `size` elements, `kept` survive cropping, from `start` on. They come after `before` elements
 * of padding, in an axis of `length`. */
struct pad_axis {
    pad_mode mode;
    int64_t size, start, kept, before, length;
    int64_t period; /* after which the map repeats itself, or `length` if it never does */
};

struct padding {
    struct pad_axis down, across;
};

/* `count` neighbouring elements that are copies of source, source + stride, and so on. */
typedef struct {
    int64_t count, source, stride;
} pad_run;

enum { PAD_NO_SOURCE = -1 };

/* Fails if the pads crop more than there is, or extend an empty axis other than by a constant. */
bool padding_fit(pair size, sides pads, pad_mode mode, struct padding *fitted, td_error *error);

/* The longest run that starts at `index` of the padded axis, and ends by `end`. */
pad_run pad_run_at(const struct pad_axis *axis, int64_t index, int64_t end);
