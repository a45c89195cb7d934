/* The mean and variance of lines, and normalising by them.
 *
 * A line's mean is pivot + offset, and `sum` holds its standard deviation. The pivot is subtracted
 * first, so a mean that is far larger than the deviations costs them no digits. */
#pragma once

#include "kernels/norm/normalization.h"

void measure_moments(const void *state, struct line_block *block) PER_VARIANT(measure_moments);

/* The same about 0, instead of the mean. */
void measure_squares(const void *state, struct line_block *block) PER_VARIANT(measure_squares);

line_summary merge_moments(line_summary a, line_summary b) PER_VARIANT(merge_moments);

/* Sets the scales and shifts that standardise lines. */
void standardise(const struct line_block *block, double eps) PER_VARIANT(standardise);

/* y = ((x - pivot) * scale + shift) * weight + bias. */
void map_affine(const struct line_block *block) PER_VARIANT(map_affine);

bool check_eps(double eps, td_error *error) PER_VARIANT(check_eps);
