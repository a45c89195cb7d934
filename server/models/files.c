#include "server/models/files.h"

#include "server/base/log.h"
#include "server/base/units.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SUFFIX ".onnx"

/* A file's time stamp moves in ticks of up to 10 ms, so a write that closely follows another may
 * not show. A file is read only once its last change is older than this. */
#define SETTLED_SECONDS 0.025

/* The same for a file that changed after the load began: its writer may go on to the other files.
 */
#define UPDATED_SECONDS 1.0

/* How often a model is read, if its files keep changing meanwhile. */
enum { MAX_READINGS = 4 };

static bool fail_with_errno(td_error *error) {
    char text[128];
    return td_fail(error, TD_SYSTEM, "%s", strerror_r(errno, text, sizeof text));
}

/* Listing. */

static bool has_suffix(const char *path) {
    size_t length = strlen(path);
    return length >= strlen(SUFFIX) && strcasecmp(path + length - strlen(SUFFIX), SUFFIX) == 0;
}

/* The name starts at that offset in the path. */
static bool add_file(model_listing *listing, const char *path, size_t name_offset,
                     size_t name_length, td_error *error) {
    model_path *grown = realloc(listing->files, (listing->count + 1) * sizeof *grown);
    if (!grown)
        return fail_with_errno(error);
    listing->files = grown;
    char *copy = strdup(path);
    if (!copy)
        return fail_with_errno(error);
    listing->files[listing->count++] = (model_path){{copy + name_offset, name_length}, copy};
    return true;
}

static bool add_named_file(model_listing *listing, const char *path, td_error *error) {
    const char *name = basename(path);
    return add_file(listing, path, (size_t)(name - path), strlen(name) - strlen(SUFFIX), error);
}

/* A path that is too long is cut, and then leads nowhere. */
static void extend(char path[PATH_MAX], size_t length, const char *entry) {
    snprintf(path + length, PATH_MAX - length, "/%s", entry);
}

static bool is_version(const char *name) {
    return !name[strspn(name, "0123456789")];
}

/* Extends a folder's path to the model.onnx of its highest version, or else to its own. Triton has
 * a model with external data in a folder that is itself called model.onnx. */
static bool find_model_file(char path[PATH_MAX], int levels) {
    size_t length = strlen(path);
    DIR *folder = levels > 0 ? opendir(path) : NULL;
    if (!folder && levels > 0 && errno != ENOTDIR && errno != ENOENT)
        log_event(LOG_WARNING, "--models: %s: %m", td_quote(td_text_of(path)).string);
    if (!folder)
        return false;
    char best[PATH_MAX] = "";
    double best_version = -2;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        bool is_model = strcasecmp(entry->d_name, "model" SUFFIX) == 0;
        double version = is_model                    ? -1
                         : is_version(entry->d_name) ? strtod(entry->d_name, NULL)
                                                     : -2;
        if (version <= best_version)
            continue;
        extend(path, length, entry->d_name);
        if (find_model_file(path, levels - 1) || is_model) {
            memcpy(best, path, PATH_MAX);
            best_version = version;
        }
    }
    closedir(folder);
    if (*best)
        memcpy(path, best, PATH_MAX);
    else
        path[length] = '\0';
    return *best;
}

/* NAME.onnx takes the name before a folder NAME does. */
static bool add_entry(model_listing *listing, const char *folder, const char *entry,
                      td_error *error) {
    enum { LEVELS = 3 };
    char path[PATH_MAX], plain[PATH_MAX];
    if (snprintf(plain, sizeof plain, "%s/%s" SUFFIX, folder, entry) >= PATH_MAX)
        return td_fail(error, TD_INVALID_ARGUMENT, "the path is too long");
    snprintf(path, sizeof path, "%s/%s", folder, entry);
    if (has_suffix(entry))
        return add_named_file(listing, path, error);
    return access(plain, F_OK) == 0 || !find_model_file(path, LEVELS) ||
           add_file(listing, path, strlen(folder) + 1, strlen(entry), error);
}

static bool add_path(model_listing *listing, const char *path, td_error *error) {
    DIR *folder = opendir(path);
    if (!folder && errno == ENOENT && listing->forgives_absence && has_suffix(path))
        return true;
    if (!folder && errno != ENOTDIR)
        return fail_with_errno(error);
    if (!folder)
        return has_suffix(path) ? add_named_file(listing, path, error)
                                : td_fail(error, TD_INVALID_ARGUMENT,
                                          "expected a folder, or a file NAME" SUFFIX);
    bool works = true;
    for (const struct dirent *entry; works && (entry = readdir(folder));)
        works = entry->d_name[0] == '.' || add_entry(listing, path, entry->d_name, error);
    closedir(folder);
    return works;
}

static int compare_names(const void *left, const void *right) {
    return td_text_compare(((const model_path *)left)->name, ((const model_path *)right)->name);
}

bool listing_make(model_listing *listing, const char *const *paths, size_t count, td_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!add_path(listing, paths[i], error))
            return td_blame(td_path_phrase(paths[i]).string, error);
    }
    if (listing->count > 0)
        qsort(listing->files, listing->count, sizeof *listing->files, compare_names);
    for (size_t i = 1; i < listing->count; i++) {
        const model_path *file = &listing->files[i];
        if (td_text_compare(file[-1].name, file->name) == 0) {
            td_error_set(error, TD_INVALID_ARGUMENT, "--models has another model of this name");
            return td_blame(td_path_phrase(file->path).string, error);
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
    return listing->count > 0 && bsearch(&(model_path){name}, listing->files, listing->count,
                                         sizeof *listing->files, compare_names);
}

/* Reading. */

/* The bytes of a model's files, while it is being loaded. */
struct reader {
    struct heap heap;
    struct arena arena;
    double began;
    td_model_files files;
    model_source source;
};

static double seconds_of(struct timespec time) {
    return (double)time.tv_sec + (double)time.tv_nsec / SECOND;
}

static double wall_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return seconds_of(now);
}

/* Waits for the file that was opened last. A file server's clock may be ahead of this one. */
static void let_settle(const struct reader *reader) {
    double changed = seconds_of(reader->files.opened[reader->files.count - 1].status.st_ctim);
    double wait = changed > reader->began ? UPDATED_SECONDS : SETTLED_SECONDS;
    wait -= MAX(wall_seconds() - changed, 0);
    if (wait > 0 && !*reader->source.stopped)
        usleep((useconds_t)(wait * 1e6));
}

/* Reads and closes the file that was opened last, unless that failed. It makes a copy, since a
 * mapping of a file that is being rewritten could end the daemon with SIGBUS. */
static bool read_whole(struct reader *reader, int file, model_file *contents, td_error *error) {
    if (file < 0)
        return false;
    let_settle(reader);
    size_t bytes = contents->bytes;
    char *data = arena_take_uninitialized(&reader->arena, bytes + 1);
    bool works =
        data || td_fail(error, TD_OVERLOADED, "no memory now for a file of %zu bytes", bytes);
    contents->data = data;
    contents->bytes = 0;
    for (ssize_t got = 1; works && got > 0 && contents->bytes < bytes;) {
        got = read(file, data + contents->bytes, bytes - contents->bytes);
        works = got >= 0 || fail_with_errno(error);
        contents->bytes += (size_t)MAX(got, 0);
    }
    close(file);
    return works;
}

static bool read_external_data(struct reader *reader, const model_description *description,
                               td_error *error) {
    model_file *files = arena_take(&reader->arena, description->file_count, sizeof *files);
    reader->source.files = files;
    reader->source.file_count = description->file_count;
    for (size_t i = 0; i < description->file_count; i++) {
        td_text location = td_text_of(description->files[i]);
        if (!files ||
            !(location.bytes = arena_copy(&reader->arena, location.bytes, location.length, 1)))
            return td_fail(error, TD_OVERLOADED, "no memory now to read the model");
        files[i].location = location;
        int file = td_model_files_open_data(&reader->files, location, &files[i].bytes, error);
        if (!read_whole(reader, file, &files[i], error))
            return false;
    }
    return true;
}

/* A dry run tells which external data there is. */
static bool read_files(struct reader *reader, const char *path, isa set, td_error *error) {
    model_file graph;
    if (!read_whole(reader, td_model_files_open(&reader->files, path, &graph.bytes, error), &graph,
                    error))
        return false;
    reader->source.data = graph.data;
    reader->source.bytes = graph.bytes;
    model_source trial = {graph.data, graph.bytes, .dry_run = true,
                          .stopped = reader->source.stopped};
    struct model *model = model_load(&trial, &reader->heap.allocator, set, error);
    bool is_read = model && read_external_data(reader, model_describe(model), error);
    model_destroy(model);
    return is_read;
}

/* What was read while a file was written, or a link was switched, may mix two versions. */
static bool read_one_version(struct reader *reader, const char *path, isa set, td_error *error) {
    for (int i = 0; i < MAX_READINGS; i++) {
        bool is_read = read_files(reader, path, set, error);
        if (!td_model_files_changed(&reader->files))
            return is_read;
        td_model_files_free(&reader->files);
        arena_free(&reader->arena);
    }
    return td_fail(error, TD_SYSTEM, "its files kept changing while they were read");
}

struct loaded_model *model_read(struct registry *registry, model_settings *settings,
                                const char *path, const atomic_bool *stopped, td_error *error) {
    if (settings->name.length == 0 || !td_text_is_utf8(settings->name)) {
        td_error_set(error, TD_INVALID_ARGUMENT, "a model's name is 1 to 255 bytes of UTF-8");
        return NULL;
    }
    struct reader reader = {
        .arena = {&reader.heap.allocator}, .began = wall_seconds(), .source.stopped = stopped};
    heap_init(&reader.heap, registry->budget, 0);
    struct loaded_model *loaded = NULL;
    if (read_one_version(&reader, path, registry->isa, error)) {
        settings->held_elsewhere = reader.heap.bytes;
        loaded = loaded_model_new(registry, settings, &reader.source, error);
    } else {
        heap_explain(&reader.heap, "the file", error);
    }
    if (loaded)
        loaded->files = reader.files;
    else
        td_model_files_free(&reader.files);
    arena_free(&reader.arena);
    heap_destroy(&reader.heap);
    return loaded;
}
