/* The file that holds the token, read alike by the daemon and its clients. */
#pragma once

#include "proto/error.h"

/* It leaves room for the rest of an `auth` request. */
enum { TD_MAX_TOKEN_BYTES = 4000 };

/* Gives the first line, without a byte order mark or blanks at its ends. Fails with `system` if the
 * file cannot be read, and with invalid_argument if that line is no token. No message shows it. */
bool td_token_read(const char *path, char token[TD_MAX_TOKEN_BYTES + 1], td_error *error);
