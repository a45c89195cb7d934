/* An ONNX file, made into executions on made-up inputs. Any failure here ends the program. */
#pragma once

#include "graph/execution.h"
#include "graph/onnx/model.h"

enum { MOST_PORTS = 128 };

struct model_run {
    struct plan *plan;
    struct execution execution;
    const void *inputs[MOST_PORTS];
    void *outputs[MOST_PORTS];
    packing_buffer *packings;
};

struct model *model_from_file(const char *path);

/* `inputs` is like "ids=1x128,mask=1x128". Floats are random, and integers are 1. */
void model_run_make(struct model_run *run, const struct model *model, const char *inputs,
                    int threads);
void model_run_free(struct model_run *run);
