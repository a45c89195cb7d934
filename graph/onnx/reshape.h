/* Planning a model for new lengths, with no import and no passes.
 *
 * A template is the graph of one inference after the passes (graph/template.h), and what it takes
 * to find the new lengths: one of each kind of the model's nodes. Nodes are of a kind if they have
 * the same operator and attributes, and inputs that are alike. So all the layers of a decoder are
 * lowered once between them.
 *
 * One thread at a time uses a template. The model must outlast it. */
#pragma once

#include "graph/onnx/model.h"
#include "graph/plan.h"

/* From a graph that graph_compile has just planned, which has one model and no other node, and is
 * not streamed. Returns NULL if the graph does not lend itself to it, or without memory. The
 * template shares the graph's constants, and takes its memory from the same allocator. */
struct model_template *model_template_new(struct graph *graph);

/* Takes NULL too. */
void model_template_destroy(struct model_template *template);

/* A guess at the time that model_template_plan takes. */
double model_template_ns(const struct model_template *template);

/* Returns the plan for these row-major inputs, which are in the order of the graph's. Settings
 * come with their data. It returns NULL on any error, and wherever the model would give another
 * graph than the template's. Importing the model then tells which. The template must outlast every
 * execution of the plan. */
struct plan *model_template_plan(struct model_template *template, const td_tensor *inputs,
                                 struct allocator *allocator, planning_limits limits);
