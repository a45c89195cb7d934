/* `tensorctl compare`: the time, the memory and the error of a model at each precision. */
#pragma once

#include "client/tools/program.h"

/* The words are `compare model=FILE`, and then those of `infer`. Returns the exit status. */
int run_compare(td_client *client, const struct command_line *line);
