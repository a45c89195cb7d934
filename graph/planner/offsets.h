/* Gives each intermediate and workspace its offset in the arena. Memory is reused after its last
 * reader. */
#pragma once

#include "graph/planner/builder.h"

/* Returns the size of the arena. */
size_t assign_offsets(struct builder *builder);
