/* A progress bar on standard error, if that is a terminal. */
#pragma once

#include "proto/error.h"

struct progress {
    int64_t due_ns; /* of the next drawing; INT64_MAX without a terminal */
    bool drawn;
};

/* Work that ends within a moment shows no bar at all. */
struct progress progress_start(void);

/* For when `due_ns` has passed. The text goes beside the bar. */
void progress_draw(struct progress *progress, double fraction, const char *format, ...)
    TD_PRINTF(3);

void progress_erase(struct progress *progress);
