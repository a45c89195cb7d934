/* A progress bar on standard error, if that is a terminal. */
#pragma once

#include "proto/error.h"

typedef struct {
    int64_t due_ns; /* of the next drawing; INT64_MAX without a terminal */
    bool drawn;
} progress_bar;

/* Work that ends within a moment shows no bar at all. */
progress_bar progress_start(void);

/* For when `due_ns` has passed. The text goes beside the bar. */
void progress_draw(progress_bar *bar, double fraction, const char *format, ...) TD_PRINTF(3);

void progress_erase(progress_bar *bar);
