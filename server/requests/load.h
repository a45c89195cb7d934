/* The request that loads a model, on a background thread. For the loop thread only. */
#pragma once

#include "server/requests/request.h"

typedef struct {
    model_settings model; /* its texts lie in the program */
    bool replaces;
} load_settings;

/* As request_new. The program is never planned: its `result` is the operand with the ONNX file, and
 * the arguments of its one step are the external data, each under its location. */
struct request *load_new(const struct request_head *head, struct program *program,
                         const load_settings *settings, td_error *error);
