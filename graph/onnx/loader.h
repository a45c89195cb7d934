/* What the stages of model_load share. A function that fails has set loader->error. */
#pragma once

#include "graph/onnx/names.h"
#include "graph/onnx/nodes.h"

#include <onnx.pb-c.h>

enum {
    MAX_NODES = 65536,
    MAX_NESTING = 32, /* of branches and function calls together */

    /* Inlining reads a function once for each call. Its effort, which is about the bytes that it
     * reads, is bounded by a fixed amount and a multiple of the file's size without weights. */
    FIXED_EFFORT = 128 << 20,
    EFFORT_PER_BYTE = 32,
    EFFORT_PER_ITEM = 16,
};

struct loader {
    const model_source *source;
    isa isa;
    td_error *error;
    struct model *model;
    struct arena scratch; /* freed when the load ends */
    size_t effort_left;

    struct obstacle *obstacles; /* see obstacles.h */

    const Onnx__Model *file;
    struct name_table functions; /* see functions.h */
    struct name_table files;     /* of the source */
    struct location *locations;  /* of external data, with repeats */
    size_t location_count;
    struct onnx_node *first_node, *last_node;
};

/* As arena_take, from the scratch arena and from the model's. */
void *loader_scratch(struct loader *loader, size_t count, size_t size);
void *loader_keep(struct loader *loader, size_t count, size_t size);

/* As arena_copy, into the model's arena. */
void *loader_copy(struct loader *loader, const void *items, size_t count, size_t size);

/* Makes an empty table with room for `count` entries. */
bool loader_table(struct loader *loader, struct name_table *table, size_t count);

struct symbol *loader_symbol(struct loader *loader);

/* Its inputs and outputs are all absent, and at least as many as the operator's signature has. */
struct onnx_node *onnx_node_new(struct loader *loader, const struct onnx_operator *op,
                                size_t inputs, size_t outputs);

/* Says whether the load has been cancelled, which is then its error. */
bool loader_stopped(struct loader *loader);

/* These two fail past a limit, and once the load has been cancelled. */
bool loader_count_node(struct loader *loader, size_t *count);
bool loader_spend(struct loader *loader, size_t items, size_t bytes);

static inline bool loader_lacks_memory(struct loader *loader) {
    return td_fail(loader->error, TD_OVERLOADED, "there is not enough memory to load the model");
}

static inline bool loader_too_deep(struct loader *loader) {
    return td_fail(loader->error, TD_TOO_LARGE,
                   "the model's branches and functions are nested more than %d deep", MAX_NESTING);
}

static inline td_text text_of_bytes(ProtobufCBinaryData bytes) {
    return (td_text){bytes.len ? (const char *)bytes.data : "", bytes.len};
}

static inline td_phrase quote_name(const char *name) {
    return td_quote(td_text_of(name));
}
