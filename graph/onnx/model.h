/* An ONNX model: read and checked once, and then added to a graph for each set of input shapes.
 *
 * A model never changes once it is loaded, so any threads may use it at once. It holds its weights
 * as constants, which graphs and plans share and may outlive it with. */
#pragma once

#include "graph/graph.h"

/* An axis as the file declares it: a length, a name, or neither. */
typedef struct {
    int64_t length;   /* -1 unless it is fixed */
    const char *name; /* may be NULL */
} model_axis;

/* An input or an output. All texts of a model are valid UTF-8 without a zero byte. */
typedef struct {
    const char *name;
    td_dtype dtype;
    int rank; /* -1 if the file does not say */
    model_axis axes[TD_MAX_RANK];
    bool is_setting; /* an input of a piece that must be a constant; see flow.h */
} model_port;

typedef struct {
    const char *key, *text;
} model_metadata;

typedef struct {
    const model_port *inputs, *outputs;
    size_t input_count, output_count;
    const model_metadata *metadata;
    size_t metadata_count;
    const char *const *files; /* the locations of its external data, once each */
    size_t file_count;
    /* It quantises by the range of a whole tensor, so requests must not share a batch. */
    bool ranges_span_batch;
    bool is_dynamic; /* it has a loop, or values decide a shape or a branch; see flow.h */
} model_description;

typedef struct {
    td_text location;
    const void *data;
    size_t bytes;
} model_file;

/* The bytes are needed only during model_load. They may be shared memory that a client is still
 * writing to: that may give a wrong model or an error, but nothing worse. */
typedef struct {
    const void *data;
    size_t bytes;
    const model_file *files;
    size_t file_count;
    bool dry_run;               /* only check and describe: the model cannot be added to a graph */
    const atomic_bool *stopped; /* may be NULL; once it is set, the load soon fails as cancelled */
    int precision; /* 16 or 8 lets the operands of products have so few bits; any other does not */
} model_source;

static inline size_t model_source_bytes(const model_source *source) {
    size_t bytes = source->bytes;
    for (size_t i = 0; i < source->file_count; i++)
        bytes += source->files[i].bytes;
    return bytes;
}

static inline bool model_takes_precision(uint64_t bits) {
    return bits == 32 || bits == 16 || bits == 8;
}

/* Fails with invalid_argument, unsupported, not_found or too_large, or with overloaded where the
 * allocator refuses. All memory, that of the parser too, comes from the allocator. */
struct model *model_load(const model_source *source, struct allocator *allocator, isa set,
                         td_error *error);

/* Takes NULL too. */
void model_destroy(struct model *model);

const model_description *model_describe(const struct model *model);

/* Checks a tensor's dtype, rank and fixed axes against input number `index`. The message has the
 * input's name, what was expected and what came. */
bool model_check_input(const struct model *model, size_t index, const td_tensor *tensor,
                       td_error *error);

/* Adds the nodes that compute the outputs numbered `wanted`, and sets results[i] for wanted[i].
 * `inputs` are in the order of the description. The nodes have relaxed_order, and take the rest of
 * their origin from graph->origin. If that is batch_invariant, all inputs have the same samples
 * along axis 0, and a model that mixes them is refused. The model must outlast the plan, and
 * `inputs` the graph. On failure, graph->error says why. */
bool model_add(const struct model *model, struct graph *graph, struct value *const *inputs,
               const size_t *wanted, size_t count, struct value **results);
