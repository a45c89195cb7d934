/* What of a program its graph depends on, as bytes to hash and compare. It leaves out where tensors
 * lie, their shapes, and the names of stored tensors and of models. */
#pragma once

#include "server/plans/program.h"

/* Sets the program's signature and hash. False without memory. */
bool program_sign(struct program *program);
