/* Models on disk. These functions block, and are for a background thread. */
#pragma once

#include "server/models/registry.h"

typedef struct {
    td_text name; /* within the path */
    char *path;
} model_path;

typedef struct {
    model_path *files; /* in the order of their names, no two of which are the same */
    size_t count;
    bool forgives_absence; /* a path NAME.onnx that is not there is left out */
} model_listing;

/* Each path is a file NAME.onnx, or a folder with such files, with NAME/model.onnx, or with
 * NAME/VERSION/model.onnx, of which the highest counts. Hidden entries are passed over.
 * Whether or not it fails, listing_free follows. */
bool listing_make(model_listing *listing, const char *const *paths, size_t count, td_error *error);
void listing_free(model_listing *listing);

bool listing_has(const model_listing *listing, td_text name);

/* As loaded_model_new, for a file with its external data beside it. All come from one version. */
struct loaded_model *model_read(struct registry *registry, model_settings *settings,
                                const char *path, const atomic_bool *stopped, td_error *error);
