#include "graph/onnx/obstacles.h"

#include <stdio.h>
#include <string.h>

/* No message has room for more. */
enum { MAX_OBSTACLES = 16 };

/* One cause, and where it was met: the first place by name, and each other kind of place once. */
struct obstacle {
    td_error cause;
    td_phrase first, kinds;
    struct obstacle *next;
};

static void add_place(struct obstacle *obstacle, const char *kind, const char *name) {
    char entry[64];
    snprintf(entry, sizeof entry, " %s,", kind);
    size_t length = strlen(obstacle->kinds.string);
    if (length == 0)
        snprintf(obstacle->first.string, sizeof obstacle->first.string, "%s %.80s", kind,
                 quote_name(name).string);
    if (!strstr(obstacle->kinds.string, entry) &&
        length + strlen(entry) < sizeof obstacle->kinds.string)
        stpcpy(obstacle->kinds.string + length, entry);
}

bool note_obstacle(struct loader *loader, const char *kind, const char *name) {
    td_error cause = *loader->error;
    if (cause.code != TD_UNSUPPORTED)
        return false;
    *loader->error = (td_error){TD_OK};
    struct obstacle **link = &loader->obstacles;
    int count = 0;
    for (; *link && strcmp((*link)->cause.message, cause.message) != 0; link = &(*link)->next)
        count++;
    if (!*link && count < MAX_OBSTACLES) {
        if (!(*link = loader_scratch(loader, 1, sizeof **link)))
            return false;
        (*link)->cause = cause;
    }
    if (*link && kind)
        add_place(*link, kind, name);
    return true;
}

/* As `Relu "first", Conv, Add: the cause`. Returns the length that it would have. */
static size_t describe(const struct obstacle *obstacle, char *text, size_t capacity) {
    const char *others = strchr(obstacle->kinds.string, ',');
    if (!others)
        return (size_t)snprintf(text, capacity, "%s", obstacle->cause.message);
    return (size_t)snprintf(text, capacity, "%s%.*s: %s", obstacle->first.string,
                            (int)strlen(others) - 1, others, obstacle->cause.message);
}

bool refuse_obstacles(struct loader *loader) {
    static const char more[] = "; and more";
    td_error *error = loader->error;
    note_obstacle(loader, NULL, NULL);
    if (!loader->obstacles || error->code == TD_OVERLOADED || error->code == TD_CANCELLED)
        return false;
    const size_t capacity = sizeof error->message - sizeof more;
    char text[2 * sizeof error->message];
    describe(loader->obstacles, text, sizeof text);
    td_error_set(error, TD_UNSUPPORTED, "%s", text);
    for (const struct obstacle *next = loader->obstacles->next; next; next = next->next) {
        td_error so_far = *error;
        bool fits = strlen(so_far.message) + 2 + describe(next, text, sizeof text) <= capacity;
        td_error_set(error, TD_UNSUPPORTED, "%s%s%s", so_far.message, fits ? "; " : more,
                     fits ? text : "");
        if (!fits)
            break;
    }
    return true;
}
