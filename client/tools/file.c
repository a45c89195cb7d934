#include "client/tools/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_to_end(FILE *stream, struct file *file) {
    for (size_t capacity = 4096; !file->bytes || !feof(stream); capacity *= 2) {
        char *grown = realloc(file->bytes, capacity + 1);
        if (!grown)
            return false;
        file->bytes = grown;
        file->size += fread(grown + file->size, 1, capacity - file->size, stream);
        grown[file->size] = '\0';
        if (ferror(stream))
            return false;
    }
    return true;
}

bool file_exists(const char *path) {
    return strcmp(path, "-") == 0 || access(path, F_OK) == 0;
}

bool file_read(const char *path, struct file *file, td_error *error) {
    *file = (struct file){0};
    FILE *stream = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!stream)
        return td_fail(error, TD_SYSTEM, "%s", strerror(errno));
    bool whole = read_to_end(stream, file);
    if (!whole) {
        td_error_set(error, TD_SYSTEM, "%s", strerror(errno));
        free(file->bytes);
        *file = (struct file){0};
    }
    if (stream != stdin)
        fclose(stream);
    return whole;
}
