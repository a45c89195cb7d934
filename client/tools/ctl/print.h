/* Printing the daemon's answers for people, on standard output. Its text is escaped. */
#pragma once

#include "client/tools/signature.h"

/* As "float32 [2, 3]". */
void print_shape(const td_tensor *tensor);

/* The result of a method that gives no elements. */
void print_reply(const char *method, const td_reply *reply);

void print_signature(const struct signature *method);
