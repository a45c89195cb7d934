#pragma once

/* Adds requests that call each operator, alone and in a `run`, with each option. Their tensors are
 * inline, or are in region 1, where any shape that fits is as good as another. */
void add_call_seeds(void);
