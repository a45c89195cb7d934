/* From a list of steps to the phases that an execution runs, and the arena that they share. */
#pragma once

#include "graph/planner/builder.h"

/* Fuses neighbouring steps, lists the phases, and gives each buffer in the arena its offset. */
void schedule_steps(struct builder *builder);
