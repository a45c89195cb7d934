/* The first half of cutting a model into pieces: the level of each node.
 *
 * A region is the model's graph or the body of a loop. Its piece of level n runs before its loops
 * of level n, and those before level n + 1. A node has the lowest level at which its inputs are
 * there, and its settings are known while that piece is planned. */
#pragma once

#include "graph/onnx/loader.h"

struct region {
    struct region *outer; /* NULL for the model's graph */
    size_t number;
    size_t level;                  /* of the loop, in the outer region */
    struct onnx_node *head, *tail; /* of the loop */
    struct symbol *guard;          /* says whether the loop's branch is taken; may be NULL */
};

struct leveled_node {
    struct onnx_node *node;
    struct region *region;
    size_t level;
    struct region *body; /* if it is the tail of a loop, which stands for all of the loop */
    /* It follows from constants and shapes, so each piece that needs it has it, and folds it. */
    bool is_repeated;
    size_t last_piece; /* that has taken it, counted from 1 */
};

struct leveled_symbol {
    struct leveled_node *producer; /* NULL for a constant or one of the model's inputs */
    struct region *region;
    size_t ready, known; /* the first levels that can read it as data, and as a setting */
    bool is_shape;       /* it is known in the piece that gives it, and a setting of later ones */

    size_t variable;         /* counted from 1; 0 if it has none */
    size_t last_piece, port; /* the last piece that has it as an input, and its place there */
};

struct levels {
    struct loader *loader;
    struct leveled_node *nodes; /* in the order of the model's */
    size_t node_count, region_count;
    struct leveled_symbol *symbols;
    struct region root;
};

/* Fills in all but the loader. A loop and the model's outputs read only variables and constants, so
 * this adds an Identity to the model wherever they would read a repeated node. */
bool find_levels(struct levels *levels);
