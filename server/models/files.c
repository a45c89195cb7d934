#include "server/models/files.h"

#include "server/base/hash.h"
#include "server/base/units.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".onnx"

_Static_assert(offsetof(model_path, name) == 0, "a name alone serves as a key");

/* The end of a long path says more than its start. */
bool blame_path(td_text path, td_error *error) {
    enum { SHOWN_BYTES = 160 };
    size_t skipped = path.length > SHOWN_BYTES ? path.length - SHOWN_BYTES : 0;
    char shown[2 * SHOWN_BYTES];
    td_escape((td_text){path.bytes + skipped, path.length - skipped}, shown, sizeof shown);
    td_error_prefix(error, "%s%s: ", skipped ? "..." : "", shown);
    return false;
}

static bool fail_with_errno(td_error *error) {
    char text[128];
    return td_fail(error, TD_SYSTEM, "%s", strerror_r(errno, text, sizeof text));
}

/* Listing. */

static bool has_suffix(const char *path) {
    size_t length = strlen(path);
    return length >= strlen(SUFFIX) && strcmp(path + length - strlen(SUFFIX), SUFFIX) == 0;
}

/* `folder` may be empty. */
static bool add_file(model_listing *listing, const char *folder, const char *file,
                     td_error *error) {
    model_path *grown = realloc(listing->files, (listing->count + 1) * sizeof *grown);
    if (!grown)
        return fail_with_errno(error);
    listing->files = grown;
    char *path;
    if (asprintf(&path, "%s%s%s", folder, *folder ? "/" : "", file) < 0)
        return fail_with_errno(error);
    const char *slash = strrchr(path, '/');
    td_text name = td_text_of(slash ? slash + 1 : path);
    name.length -= strlen(SUFFIX);
    listing->files[listing->count++] = (model_path){name, path};
    return true;
}

static bool add_path(model_listing *listing, const char *path, td_error *error) {
    DIR *folder = opendir(path);
    if (!folder && errno == ENOENT && listing->forgives_absence && has_suffix(path))
        return true;
    if (!folder && errno != ENOTDIR)
        return fail_with_errno(error);
    if (!folder)
        return has_suffix(path) ? add_file(listing, "", path, error)
                                : td_fail(error, TD_INVALID_ARGUMENT,
                                          "expected a folder, or a file NAME" SUFFIX);
    bool works = true;
    for (const struct dirent *entry; works && (entry = readdir(folder));) {
        if (entry->d_name[0] != '.' && has_suffix(entry->d_name))
            works = add_file(listing, path, entry->d_name, error);
    }
    closedir(folder);
    return works;
}

bool listing_make(model_listing *listing, const char *const *paths, size_t count, td_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!add_path(listing, paths[i], error))
            return blame_path(td_text_of(paths[i]), error);
    }
    if (listing->count > 0)
        qsort(listing->files, listing->count, sizeof *listing->files, compare_texts);
    for (size_t i = 1; i < listing->count; i++) {
        const model_path *file = &listing->files[i];
        if (td_text_compare(file[-1].name, file->name) == 0) {
            td_error_set(error, TD_INVALID_ARGUMENT, "--models has another model of this name");
            return blame_path(td_text_of(file->path), error);
        }
    }
    return true;
}

void listing_free(model_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->files[i].path);
    free(listing->files);
    *listing = (model_listing){0};
}

bool listing_has(const model_listing *listing, td_text name) {
    return listing->count > 0 &&
           bsearch(&name, listing->files, listing->count, sizeof *listing->files, compare_texts);
}

/* Reading. */

static uint64_t stamp_of(const struct stat *status) {
    const uint64_t words[] = {status->st_dev, status->st_ino, (uint64_t)status->st_size,
                              (uint64_t)status->st_ctim.tv_sec, (uint64_t)status->st_ctim.tv_nsec};
    uint64_t stamp = 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        stamp = hash_add(stamp, words[i]);
    return stamp;
}

static bool path_beside(const char *model, const char *location, char path[PATH_MAX],
                        td_error *error) {
    const char *slash = strrchr(model, '/');
    int folder_length = slash ? (int)(slash + 1 - model) : 0;
    if (*location == '/' || strstr(location, ".."))
        return td_fail(error, TD_INVALID_ARGUMENT, "external data must lie beside the model");
    return snprintf(path, PATH_MAX, "%.*s%s", folder_length, model, location) < PATH_MAX ||
           td_fail(error, TD_INVALID_ARGUMENT, "the path is too long");
}

bool model_is_current(const struct loaded_model *loaded, const char *path) {
    const model_description *description = model_describe(loaded->model);
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    uint64_t stamp = stamp_of(&status);
    for (size_t i = 0; i < description->file_count; i++) {
        char beside[PATH_MAX];
        td_error error;
        if (!path_beside(path, description->files[i], beside, &error) || stat(beside, &status) != 0)
            return false;
        stamp += stamp_of(&status);
    }
    return stamp == loaded->stamp;
}

/* The bytes of a model's files, while it is being loaded. */
struct reader {
    struct heap heap;
    struct arena arena;
    uint64_t stamp;
};

/* A copy, since a mapping of a file that is being rewritten could end the daemon with SIGBUS. */
static bool read_whole(struct reader *reader, int file, model_file *contents, td_error *error) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail_with_errno(error);
    if (!S_ISREG(status.st_mode))
        return td_fail(error, TD_INVALID_ARGUMENT, "it is not a regular file");
    reader->stamp += stamp_of(&status);
    size_t bytes = (size_t)status.st_size;
    char *data = arena_take_uninitialized(&reader->arena, bytes + 1);
    if (!data) {
        td_error_set(error, TD_OVERLOADED, "no memory now for a file of %zu bytes", bytes);
        heap_explain(&reader->heap, "the file", error);
        return false;
    }
    contents->data = data;
    for (ssize_t got = 1; got > 0 && contents->bytes < bytes; contents->bytes += (size_t)got) {
        if ((got = read(file, data + contents->bytes, bytes - contents->bytes)) < 0)
            return fail_with_errno(error);
    }
    return true;
}

static bool read_file(struct reader *reader, const char *path, model_file *contents,
                      td_error *error) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return fail_with_errno(error);
    bool is_read = read_whole(reader, file, contents, error);
    close(file);
    return is_read;
}

/* A dry run tells which files there are. */
static bool read_external_data(struct reader *reader, const char *path, model_source *source,
                               isa set, td_error *error) {
    model_source trial = *source;
    trial.dry_run = true;
    struct model *model = model_load(&trial, &reader->heap.allocator, set, error);
    if (!model)
        return false;
    const model_description *description = model_describe(model);
    model_file *files = arena_take(&reader->arena, description->file_count, sizeof *files);
    bool works = files || td_fail(error, TD_OVERLOADED, "no memory now to read the model");
    for (size_t i = 0; works && i < description->file_count; i++) {
        td_text location = td_text_of(description->files[i]);
        char beside[PATH_MAX];
        files[i].location = (td_text){
            arena_copy(&reader->arena, location.bytes, location.length, 1), location.length};
        works = (files[i].location.bytes || td_fail(error, TD_OVERLOADED, "no memory now")) &&
                path_beside(path, location.bytes, beside, error) &&
                read_file(reader, beside, &files[i], error);
        if (!works)
            blame_path(location, error);
    }
    source->files = files;
    source->file_count = description->file_count;
    model_destroy(model);
    return works;
}

struct loaded_model *model_read(struct registry *registry, model_settings *settings,
                                const char *path, const atomic_bool *stopped, td_error *error) {
    if (settings->name.length == 0 || !td_text_is_utf8(settings->name)) {
        td_error_set(error, TD_INVALID_ARGUMENT, "a model's name is 1 to 255 bytes of UTF-8");
        return NULL;
    }
    struct reader reader = {.arena = {&reader.heap.allocator}};
    heap_init(&reader.heap, registry->budget, 0, 2 * MIB);
    model_file contents = {0};
    struct loaded_model *loaded = NULL;
    if (read_file(&reader, path, &contents, error)) {
        model_source source = {contents.data, contents.bytes, .stopped = stopped};
        if (read_external_data(&reader, path, &source, registry->isa, error)) {
            settings->held_elsewhere = reader.heap.bytes;
            loaded = loaded_model_new(registry, settings, &source, error);
        }
    }
    if (loaded)
        loaded->stamp = reader.stamp;
    arena_free(&reader.arena);
    heap_destroy(&reader.heap);
    return loaded;
}
