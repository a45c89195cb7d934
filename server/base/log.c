#include "server/base/log.h"

#include "server/base/background.h"
#include "server/base/units.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    WARNINGS_A_SECOND = 10,
    TEXT_BYTES = 1024,
    LINE_BYTES = TEXT_BYTES + 64,
    BUFFER_BYTES = 128 << 10
};

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static log_level most_detail = LOG_INFO;

/* Lines are added to one buffer while the thread writes the other. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static char buffers[2][BUFFER_BYTES], *pending = buffers[0];
static size_t pending_bytes, lost_lines;
static bool has_thread, is_writing;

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

/* One line a write, so that a pipe does not mix it with another program's. Whoever shares the
 * descriptor may have made it non-blocking. */
static void write_lines(const char *next, const char *end) {
    while (next < end) {
        const char *line_end = rawmemchr(next, '\n');
        ssize_t written = write(STDERR_FILENO, next, (size_t)(line_end + 1 - next));
        if (written >= 0)
            next += written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

/* These three need the lock. */

static void add_line(log_level level, const char *text) {
    if (lost_lines > 0 || pending_bytes + LINE_BYTES > BUFFER_BYTES) {
        lost_lines++;
        return;
    }
    struct timespec now;
    struct tm calendar;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &calendar));
    pending_bytes +=
        (size_t)snprintf(pending + pending_bytes, LINE_BYTES, "%s.%03ldZ %s: %s\n", date,
                         now.tv_nsec / (long)MILLISECOND, level_names[level], text);
}

static void add_count(size_t count, const char *of_what) {
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, "%zu %s", count, of_what);
    add_line(LOG_WARNING, text);
}

static bool within_rate(log_level level) {
    static time_t second;
    static size_t warnings;
    time_t now = time(NULL);
    if (now != second) {
        if (warnings > WARNINGS_A_SECOND)
            add_count(warnings - WARNINGS_A_SECOND, "warnings were left out");
        second = now;
        warnings = 0;
    }
    return level != LOG_WARNING || ++warnings <= WARNINGS_A_SECOND;
}

static void *keep_writing(void *unused) {
    (void)unused;
    pthread_detach(pthread_self());
    pthread_mutex_lock(&lock);
    for (;;) {
        while (pending_bytes == 0)
            pthread_cond_wait(&changed, &lock);
        const char *lines = pending, *end = pending + pending_bytes;
        size_t lost = lost_lines;
        pending = buffers[pending == buffers[0]];
        pending_bytes = lost_lines = 0;
        if (lost > 0)
            add_count(lost, "lines were left out, since the log was not read in time");
        is_writing = true;
        pthread_mutex_unlock(&lock);
        write_lines(lines, end);
        pthread_mutex_lock(&lock);
        is_writing = false;
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

void log_start(void) {
    pthread_t thread;
    has_thread = background_thread_start(&thread, keep_writing, NULL);
}

void log_flush(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&lock);
    for (int status = 0; status == 0 && (is_writing || pending_bytes > 0);)
        status = pthread_cond_timedwait(&changed, &lock, &deadline);
    pthread_mutex_unlock(&lock);
}

void log_event(log_level level, const char *format, ...) {
    if (level > most_detail)
        return;
    char text[TEXT_BYTES], escaped[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    td_escape(td_text_of(text), escaped, sizeof escaped);

    pthread_mutex_lock(&lock);
    if (within_rate(level))
        add_line(level, escaped);
    if (!has_thread) {
        write_lines(pending, pending + pending_bytes);
        pending_bytes = 0;
    }
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
}
