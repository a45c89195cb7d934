/* The log: one line an event, on standard error. For the loop thread only. */
#pragma once

#include "proto/error.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

bool log_level_parse(const char *name, log_level *level);
void log_set_level(log_level level);

/* Text from a client must have been through td_quote. Clients can cause warnings at will, so only
 * a few are written each second, and the rest are counted. */
void log_event(log_level level, const char *format, ...) TD_PRINTF(2);
