#include "server/models/folder.h"

#include "server/base/units.h"

#include <string.h>

static struct model_folder *folder_of(uv_work_t *work) {
    return CONTAINER_OF(work, struct model_folder, work);
}

static size_t number_for(const model_numbers *given, td_text name, size_t number) {
    for (size_t i = 0; i < given->count; i++) {
        if (td_text_compare(given->items[i].name, name) == 0)
            number = given->items[i].number;
    }
    return number;
}

static void end_reading(struct model_folder *folder, const td_error *error) {
    listing_free(&folder->listing);
    folder->is_reading = false;
    if (folder->stopped)
        return;
    folder->registry->failed_files = MAX(folder->failed_count, (size_t)(error != NULL));
    if (!folder->has_read)
        folder->on_first_reading(folder->context, error);
    else if (error)
        log_event(LOG_ERROR, "%s", error->message);
    folder->has_read = true;
    if (folder->reads_again)
        folder_read(folder);
}

static void run_loading(uv_work_t *work) {
    struct model_folder *folder = folder_of(work);
    const model_path *file = &folder->listing.files[folder->next];
    const struct loaded_model *previous = folder->previous;
    if (previous && previous->settings.from_folder &&
        strcmp(previous->files.opened[0].path, file->path) == 0 &&
        !td_model_files_changed(&previous->files))
        return;
    char source[MAX_NAME_BYTES + 1];
    td_escape(td_text_of(file->path), source, sizeof source);
    model_settings settings = {
        file->name, number_for(&folder->settings->max_batches, file->name, 1),
        .source = td_text_of(source), .from_folder = true,
        .precision = (int)number_for(&folder->settings->precisions, file->name, 32)};
    td_error error;
    folder->loaded = model_read(folder->registry, &settings, file->path, &folder->stopped, &error);
    if (!folder->loaded)
        folder->error = error;
}

static void load_next(struct model_folder *folder);

static void after_loading(uv_work_t *work, int status) {
    (void)status;
    struct model_folder *folder = folder_of(work);
    struct loaded_model *loaded = folder->loaded;
    const char *path = folder->listing.files[folder->next++].path;
    if (loaded && registry_publish(folder->registry, loaded, &folder->error))
        log_event(LOG_INFO, "loaded the model %s: %s", td_quote(loaded->settings.name).string,
                  td_size_phrase((double)loaded->heap.bytes).string);
    loaded_model_release(loaded);
    loaded_model_release(folder->previous);
    if (folder->error.code != TD_OK && !folder->stopped) {
        folder->failed_count++;
        log_event(LOG_ERROR, "%s: %s", td_path_phrase(path).string, folder->error.message);
    }
    load_next(folder);
}

static void load_next(struct model_folder *folder) {
    if (folder->stopped || folder->next == folder->listing.count) {
        td_error_set(&folder->error, TD_INVALID_ARGUMENT, "--models: %zu of %zu files did not load",
                     folder->failed_count, folder->listing.count);
        end_reading(folder, folder->failed_count > 0 && !folder->has_read ? &folder->error : NULL);
        return;
    }
    struct registry *registry = folder->registry;
    struct loaded_model *previous =
        registry_find(registry, folder->listing.files[folder->next].name, NULL);
    folder->previous = previous ? loaded_model_retain(previous) : NULL;
    folder->loaded = NULL;
    folder->error.code = TD_OK;
    background_start(registry->loop, &folder->work, run_loading, after_loading);
}

static void unload_removed(struct model_folder *folder) {
    LIST_EACH (link, &folder->registry->models) {
        struct loaded_model *loaded = CONTAINER_OF(link, struct loaded_model, link);
        if (!loaded->settings.from_folder || listing_has(&folder->listing, loaded->settings.name))
            continue;
        log_event(LOG_INFO, "unloaded the model %s", td_quote(loaded->settings.name).string);
        registry_remove(folder->registry, loaded);
    }
}

/* The file may come with a later reading, so this is no error. */
static void warn_of_unused(const struct model_folder *folder, const char *flag,
                           const model_numbers *given) {
    for (size_t i = 0; i < given->count; i++) {
        if (!listing_has(&folder->listing, given->items[i].name))
            log_event(LOG_WARNING, "--%s: --models has no model %s", flag,
                      td_quote(given->items[i].name).string);
    }
}

static void run_listing(uv_work_t *work) {
    struct model_folder *folder = folder_of(work);
    const struct settings *settings = folder->settings;
    folder->error.code = TD_OK;
    listing_make(&folder->listing, settings->model_paths, settings->model_path_count,
                 &folder->error);
}

static void after_listing(uv_work_t *work, int status) {
    (void)status;
    struct model_folder *folder = folder_of(work);
    if (folder->error.code != TD_OK) {
        end_reading(folder, &folder->error);
        return;
    }
    warn_of_unused(folder, "max-batch", &folder->settings->max_batches);
    warn_of_unused(folder, "precision", &folder->settings->precisions);
    unload_removed(folder);
    folder->next = 0;
    load_next(folder);
}

void folder_read(struct model_folder *folder) {
    folder->reads_again = folder->is_reading;
    if (folder->is_reading || folder->stopped)
        return;
    folder->is_reading = true;
    folder->failed_count = 0;
    folder->listing.forgives_absence = folder->has_read;
    background_start(folder->registry->loop, &folder->work, run_listing, after_listing);
}

void folder_stop(struct model_folder *folder) {
    folder->stopped = true;
}
