/* The log: one line an event, on standard error. Any thread may log.
 *
 * Whoever reads the log may be slow or stuck, so a thread of its own writes it. When that is too
 * far behind, lines are left out and counted. */
#pragma once

#include "proto/error.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

bool log_level_parse(const char *name, log_level *level);
void log_set_level(log_level level);

/* Starts that thread. Without it, log_event writes the line itself. */
void log_start(void);

/* Before exiting: waits, for a second at most, until every line is written. */
void log_flush(void);

/* The line is escaped, so it stays one line; td_quote also keeps a client's text short. Clients can
 * cause warnings at will, so only a few are written each second, and the rest are counted. */
void log_event(log_level level, const char *format, ...) TD_PRINTF(2);
