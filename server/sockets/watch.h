/* What a connection waits for between its turns: its socket, and its timeouts. When either comes,
 * its session is due again. For the loop thread only. */
#pragma once

#include "server/sockets/connection.h"

/* At the end of each turn of a connection that is not closed; it may close it. Returns whether a
 * large message has just moved on, in either direction, without being complete. */
bool connection_watch(struct connection *connection);
