/* The stages of model_load, each in a file of its own. */
#pragma once

#include "graph/onnx/loader.h"

/* Reads the messages of onnx.proto into loader->file, which lives in loader->scratch. Later changes
 * to the source do not reach it, except in the elements of weights. */
bool onnx_parse(struct loader *loader);

/* Fills in the declared inputs, outputs and metadata: the description but for its files. An output
 * whose dtype the file leaves out has 0. */
bool onnx_describe(struct loader *loader);

/* Inlines subgraphs and functions, and gives each name a symbol. Lists the nodes from
 * loader->first_node on, and sets the model's inputs and outputs. A node may come before those that
 * it depends on. */
bool onnx_flatten(struct loader *loader);

/* Fills model->nodes so that each comes after those that it depends on. A list that is in such an
 * order keeps it. Fails on a cycle. */
bool onnx_sort(struct loader *loader);

/* Drops the nodes that no output needs, and releases the constants that nothing left reads. */
bool onnx_prune(struct loader *loader);

/* Holds each sorted node against its operator's signature, and gives every symbol its dtype. */
bool onnx_check(struct loader *loader);

/* The same for one node. Its inputs have their dtypes. */
bool onnx_check_node(struct loader *loader, struct onnx_node *node);

/* Three rewrites, after which there is one form of each quantised product, and no node computes in
 * float16 or a narrow integer unless its operator can. */
bool onnx_expand(struct loader *loader);
bool onnx_widen(struct loader *loader);
bool onnx_find_products(struct loader *loader);

/* The dtype that onnx_widen has an operator compute in. */
td_dtype onnx_computed_dtype(const struct onnx_operator *op, td_dtype dtype);

/* Gives each node that makes noise its generator. */
bool onnx_add_generators(struct loader *loader);

/* Replaces the nodes that follow from constants alone by their results, and lets the others prepare
 * their constant inputs.  */
bool onnx_fold_weights(struct loader *loader);

/* Copies the constants that still lie in the source. */
bool onnx_own_weights(struct loader *loader);

/* Finds the nodes whose results no setting needs, and those that must fold for one. It cannot fail.
 */
bool onnx_find_data_nodes(struct loader *loader);

/* Gives a dynamic model its flow. */
bool onnx_cut_into_pieces(struct loader *loader);
