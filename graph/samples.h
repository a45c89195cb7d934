/* Follows the samples of a batch through a graph, to see whether any node mixes them.
 *
 * The graph is built for a number of samples that is a prime, and divides no length of the graph
 * for one sample. So the axis that holds the samples of a value is the one whose length it divides.
 */
#pragma once

#include "graph/graph.h"

typedef enum {
    SAMPLES_APART, /* a sample's results follow from it alone, with the same bits in any batch */
    SAMPLES_REORDERED, /* they follow from it alone, but the order of a sum may follow the batch */
    SAMPLES_MIXED,
} sample_verdict;

/* Such a prime, from the graph for one sample. It is 0 if none of the first few will do. */
int64_t choose_sample_count(const struct graph *alone);

/* The one axis that holds samples, or -1 if there are none or several. */
int sample_axis(const td_tensor *tensor, int64_t samples);

/* Sets value.samples in the node's results, from that of its inputs. Constant indices that pick
 * each sample's own elements get it too. */
sample_verdict trace_samples(struct node *node, int64_t samples);
