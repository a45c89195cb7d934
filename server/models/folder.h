/* The operator's own models: the files that --models names, read at the start and on SIGHUP.
 *
 * Files are listed and read on a background thread, one at a time, so that only one is in memory
 * beside the models. For the loop thread only. */
#pragma once

#include "server/base/settings.h"
#include "server/models/files.h"

struct model_folder {
    struct registry *registry;
    const struct settings *settings;
    /* Is told once how the first reading has ended. `error` is NULL if all models are loaded. */
    void (*on_first_reading)(void *context, const td_error *error);
    void *context;

    bool has_read, is_reading, reads_again;
    atomic_bool stopped;
    uv_work_t work;
    model_listing listing;
    size_t next; /* in the listing */
    size_t failed_count;
    /* Of the file that is being read. With neither a model nor an error, it has not changed. */
    struct loaded_model *previous, *loaded;
    td_error error;
};

/* Loads new and changed files, and unloads those that are gone. A file that fails is logged, and
 * its old model stays. The caller has set the first four fields of a zeroed folder, which must last
 * until the loop has finished its background work. */
void folder_read(struct model_folder *folder);

/* Makes a reading end soon, without a word. */
void folder_stop(struct model_folder *folder);
