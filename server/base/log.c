#include "server/base/log.h"

#include "server/base/units.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { WARNINGS_A_SECOND = 10 };

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static log_level most_detail = LOG_INFO;

bool log_level_parse(const char *name, log_level *level) {
    for (size_t i = 0; i < LENGTH_OF(level_names); i++) {
        if (strcmp(name, level_names[i]) == 0) {
            *level = (log_level)i;
            return true;
        }
    }
    return false;
}

void log_set_level(log_level level) {
    most_detail = level;
}

static void write_line(struct timespec now, log_level level, const char *text) {
    struct tm calendar;
    char date[32];
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &calendar));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", date, now.tv_nsec / (long)MILLISECOND, level_names[level],
            text);
}

static bool within_rate(struct timespec now, log_level level) {
    static time_t second;
    static unsigned long warnings;
    if (now.tv_sec != second) {
        if (warnings > WARNINGS_A_SECOND) {
            char text[64];
            snprintf(text, sizeof text, "%lu warnings were left out", warnings - WARNINGS_A_SECOND);
            write_line(now, LOG_WARNING, text);
        }
        second = now.tv_sec;
        warnings = 0;
    }
    return level != LOG_WARNING || ++warnings <= WARNINGS_A_SECOND;
}

void log_event(log_level level, const char *format, ...) {
    if (level > most_detail)
        return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (!within_rate(now, level))
        return;
    char text[KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    write_line(now, level, text);
}
