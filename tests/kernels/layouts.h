/* Giving a tensor other strides. */
#pragma once

#include "kernels/view.h"

/* Mostly one or two changes from row-major: axes in another order, reversed, or with gaps. */
view random_layout(const td_tensor *tensor);

/* NHWC, half of the time with a gap after each pixel. Row-major unless the rank is 4. */
view random_channels_last(const td_tensor *tensor);

/* Each pointer is to the first element of its view. The two have one shape. */
void copy_view(void *to, const view *target, const void *from, const view *source);
