/* A td_pipeline is an array of steps that owns what they point to. */
#pragma once

#include "client/lib/tensord.h"

/* Gives the steps, or the first error in adding them. Checking them is left to the encoder. */
bool td_pipeline_read(const td_pipeline *pipeline, const td_arg **steps, size_t *count,
                      td_error *error);
