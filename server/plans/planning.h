/* Making the plans of programs with models: from a template on the loop thread where that is quick,
 * and otherwise on a background thread.
 *
 * A model has one plan under way at a time, and the others wait in its queue. So models take turns
 * for the threads, and a template that one plan leaves can serve those behind it. For the loop
 * thread only. */
#pragma once

#include "server/plans/cache.h"

/* Sets cached->plan from a template, or returns false. */
bool planning_reshape(struct cached_plan *cached);

/* Makes it pending. The queue holds it until `done` has been called. */
void planning_start(struct cached_plan *cached, void (*done)(struct cached_plan *cached));

/* Makes a pending plan fail as cancelled: at once if it is waiting, and otherwise soon. */
void planning_stop(struct cached_plan *cached);

/* Once the plan has been destroyed: frees the template, and lets go of the one that it came from.
 */
void planning_clear(struct cached_plan *cached);
