/* A load goes on past what is unsupported, so that its refusal can name every obstacle at once.
 * A symbol whose dtype is unknown for that reason has the dtype 0. */
#pragma once

#include "graph/onnx/loader.h"

/* If the loader's error is `unsupported`, notes it, clears it and returns true. `kind` is an
 * operator's name or a word such as "input", and `name` says which of those. Both may be NULL. */
bool note_obstacle(struct loader *loader, const char *kind, const char *name);

/* If there are obstacles, makes them the loader's error and returns true. They take the place of a
 * fault in the file that came later, which may well follow from them. */
bool refuse_obstacles(struct loader *loader);
