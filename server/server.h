/* The daemon as a whole: starting, the turns of its event loop, and draining. */
#pragma once

#include "server/base/settings.h"

/* Serves until SIGTERM, SIGINT, `stop` or --idle-exit, and drains. False if it could not start. */
bool server_run(const struct settings *settings, td_error *error);
