#include "client/tools/progress.h"

#include "client/lib/clock.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FULL_BAR "####################"
#define ERASE_TO_END "\033[K"

enum { BAR_WIDTH = sizeof FULL_BAR - 1, REDRAW_MS = 100, USUAL_COLUMNS = 80 };

struct progress progress_start(void) {
    return (struct progress){isatty(STDERR_FILENO) ? now_ns() + REDRAW_MS * NS_PER_MS : INT64_MAX,
                             false};
}

void progress_draw(struct progress *progress, double fraction, const char *format, ...) {
    char line[200];
    fraction = fmin(fraction, 1);
    int used = snprintf(line, sizeof line, "[%-*.*s] %3d%%  ", BAR_WIDTH,
                        (int)(fraction * BAR_WIDTH), FULL_BAR, (int)(fraction * 100));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - (size_t)used, format, arguments);
    va_end(arguments);

    /* A line that wraps could not be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s" ERASE_TO_END, (window.ws_col ?: USUAL_COLUMNS) - 1, line);
    *progress = (struct progress){now_ns() + REDRAW_MS * NS_PER_MS, true};
}

void progress_erase(struct progress *progress) {
    if (progress->drawn)
        fputs("\r" ERASE_TO_END, stderr);
    progress->drawn = false;
}
