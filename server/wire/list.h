/* The method `list`.
 *
 * A million names take too long for one turn of the loop. So each attempt packs a slice of them,
 * and the request waits, first in its session's queue, until the last. The connection's own names
 * cannot change meanwhile. A public name that another client adds or drops then may or may not be
 * listed. */
#pragma once

#include "server/wire/rpc.h"

extern const struct request_type list_type;
