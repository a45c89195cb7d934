/* td_load: reads an ONNX file and its external data into shared memory, and calls `load`. */
#include "client/lib/args.h"
#include "client/lib/request.h"
#include "proto/model_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    td_client *client;
    const char *name, *path;
    const td_arg *args; /* the caller's */
    td_model_files opened;
    td_tensor model;

    /* The external data: a tensor and an entry of `files` for each location. */
    td_tensor *tensors;
    td_arg *files;
    size_t file_count;
} td_loader;

static bool has_changed(td_error *error) {
    return td_fail(error, TD_SYSTEM, "the model's files changed while they were being read");
}

static bool read_all(int descriptor, td_tensor *bytes, td_error *error) {
    for (size_t done = 0, size = (size_t)bytes->shape[0]; done < size;) {
        ssize_t part = read(descriptor, (char *)bytes->data + done, size - done);
        if (part == 0)
            return has_changed(error);
        if (part < 0 && errno != EINTR)
            return td_fail(error, TD_SYSTEM, "cannot read the model: %s", strerror(errno));
        done += part > 0 ? (size_t)part : 0;
    }
    return true;
}

/* Reads the model itself if `location` is NULL. Whether or not it succeeds, td_free follows. */
static bool read_file(td_loader *loader, const td_value *location, td_tensor *bytes,
                      td_error *error) {
    size_t size = 0;
    int descriptor = location ? td_model_files_open_data(&loader->opened,
                                                         (td_text){location->text, location->count},
                                                         &size, error)
                              : td_model_files_open(&loader->opened, loader->path, &size, error);
    if (descriptor < 0)
        return false;
    *bytes = (td_tensor){TD_UINT8, 1, {(int64_t)size}, NULL};
    bool is_whole = td_alloc(loader->client, bytes, error) && read_all(descriptor, bytes, error);
    close(descriptor);
    return is_whole;
}

/* `last` is one more argument or option, or is zeroed. */
static td_reply *send_load(const td_loader *loader, td_arg last, td_error *error) {
    if (td_model_files_changed(&loader->opened)) {
        has_changed(error);
        return NULL;
    }
    size_t count = td_arg_count(loader->args);
    td_arg *args = calloc(count + 4, sizeof *args);
    if (!args) {
        td_out_of_memory(error);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        args[i] = loader->args[i];
    args[count] = td_text_arg("name", loader->name);
    args[count + 1] = td_tensor_arg("model", &loader->model);
    args[count + 2] = last;
    td_reply *reply = td_query(loader->client, "load", args, error);
    free(args);
    return reply;
}

static td_reply *load_with_files(td_loader *loader, const td_value *locations, td_error *error) {
    size_t count = locations->type == TD_LIST ? locations->count : 0;
    loader->tensors = calloc(count + 1, sizeof *loader->tensors);
    loader->files = calloc(count + 1, sizeof *loader->files);
    if (!loader->tensors || !loader->files) {
        td_out_of_memory(error);
        return NULL;
    }
    while (loader->file_count < count) {
        size_t i = loader->file_count++;
        if (!read_file(loader, &locations->items[i], &loader->tensors[i], error))
            return NULL;
        loader->files[i] = td_tensor_arg(locations->items[i].text, &loader->tensors[i]);
    }
    return send_load(loader, td_map_arg("files", loader->files), error);
}

/* Most models are one file and take one request. For the others, a dry run lists the files. */
static td_reply *load(td_loader *loader, td_error *error) {
    td_error first;
    td_reply *reply = send_load(loader, (td_arg){0}, &first);
    if (reply)
        return reply;
    if (first.code != TD_NOT_FOUND) {
        *error = first;
        return NULL;
    }
    td_reply *description = send_load(loader, td_dry_run(), error);
    if (description)
        reply = load_with_files(loader, td_member(&description->value, "files"), error);
    td_release(loader->client, description);
    return reply;
}

td_reply *td_load(td_client *client, const char *name, const char *path, const td_arg *args,
                  td_error *error) {
    error = error ?: &(td_error){0};
    if (!path) {
        td_error_set(error, TD_INVALID_ARGUMENT, "expected a path, got NULL");
        return NULL;
    }
    td_loader loader = {client, name, path, args};
    td_reply *reply = read_file(&loader, NULL, &loader.model, error) ? load(&loader, error) : NULL;
    td_free(client, &loader.model);
    for (size_t i = 0; i < loader.file_count; i++)
        td_free(client, &loader.tensors[i]);
    free(loader.tensors);
    free(loader.files);
    td_model_files_free(&loader.opened);
    return reply;
}
