/* Printing the daemon's answers for people, on standard output. Its text is escaped. */
#pragma once

#include "client/tools/signature.h"

/* As "float32 [2, 3]", or "logits: float32 [2, 3]" if the result has a name. */
void print_shape(const td_result *result);

/* The value of a method that gives no tensor. A nil prints nothing. */
void print_reply(const char *method, const td_value *value);

void print_model(const char *name, const td_value *description);

void print_signature(const struct signature *method);
