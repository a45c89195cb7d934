#include "proto/model_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int cannot_read(const char *path, const char *cause, td_error *error) {
    td_error_set(error, TD_SYSTEM, "cannot read %s: %s", td_path_phrase(path).string, cause);
    return -1;
}

static bool remember(td_model_files *files, const char *path, const struct stat *status) {
    struct td_opened_file *grown = realloc(files->opened, (files->count + 1) * sizeof *grown);
    if (!grown)
        return false;
    files->opened = grown;
    char *copy = strdup(path);
    if (copy)
        grown[files->count++] = (struct td_opened_file){copy, *status};
    return copy != NULL;
}

/* Opens `target`, which is where `path` leads. */
static int open_regular(td_model_files *files, const char *path, const char *target, size_t *bytes,
                        td_error *error) {
    int descriptor = open(target, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO would block */
    if (descriptor < 0)
        return cannot_read(path, strerror(errno), error);
    struct stat status;
    if (fstat(descriptor, &status) != 0) {
        cannot_read(path, strerror(errno), error);
    } else if (!remember(files, path, &status)) {
        td_error_set(error, TD_SYSTEM, "out of memory");
    } else if (!S_ISREG(status.st_mode)) {
        cannot_read(path, "it is not a regular file", error);
    } else {
        *bytes = (size_t)status.st_size;
        return descriptor;
    }
    close(descriptor);
    return -1;
}

int td_model_files_open(td_model_files *files, const char *path, size_t *bytes, td_error *error) {
    return open_regular(files, path, path, bytes, error);
}

/* With the last slash, so 0 for a bare name. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* `data` is resolved, and `model` is not. */
static bool lies_with_model(const char *data, const char *model) {
    char folder[PATH_MAX], resolved[PATH_MAX];
    if (realpath(model, resolved) && strncmp(data, resolved, folder_length(resolved)) == 0)
        return true;
    snprintf(folder, sizeof folder, "%.*s.", (int)folder_length(model), model);
    if (!realpath(folder, resolved))
        return false;
    size_t length = strcmp(resolved, "/") == 0 ? 0 : strlen(resolved);
    return strncmp(data, resolved, length) == 0 && data[length] == '/';
}

static int refuse_location(td_text location, td_error *error) {
    td_error_set(error, TD_INVALID_ARGUMENT,
                 "the model's external data, %s, is not within the model's folder",
                 td_quote(location).string);
    return -1;
}

int td_model_files_open_data(td_model_files *files, td_text location, size_t *bytes,
                             td_error *error) {
    const char *model = files->opened[0].path;
    size_t start = folder_length(model);
    char path[PATH_MAX], target[PATH_MAX];
    if (location.length >= PATH_MAX - start)
        return cannot_read(td_quote(location).string, strerror(ENAMETOOLONG), error);
    snprintf(path, sizeof path, "%.*s%.*s", (int)start, model, (int)location.length,
             location.bytes);
    if (path[start] == '/' || strstr(path + start, "..") || strlen(path + start) < location.length)
        return refuse_location(location, error);
    if (!realpath(path, target))
        return cannot_read(path, strerror(errno), error);
    if (!lies_with_model(target, model))
        return refuse_location(location, error);
    return open_regular(files, path, target, bytes, error);
}

bool td_model_files_changed(const td_model_files *files) {
    for (size_t i = 0; i < files->count; i++) {
        const struct stat *then = &files->opened[i].status;
        struct stat now;
        if (stat(files->opened[i].path, &now) != 0 || now.st_dev != then->st_dev ||
            now.st_ino != then->st_ino || now.st_size != then->st_size ||
            now.st_ctim.tv_sec != then->st_ctim.tv_sec ||
            now.st_ctim.tv_nsec != then->st_ctim.tv_nsec)
            return true;
    }
    return false;
}

void td_model_files_free(td_model_files *files) {
    for (size_t i = 0; i < files->count; i++)
        free(files->opened[i].path);
    free(files->opened);
    *files = (td_model_files){0};
}
