#include "fashion.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* An IDX file is 0, 0, 8 for bytes, the rank, four bytes for each axis, and then the elements. */
static uint8_t *read_idx(const char *folder, const char *part, const char *kind, uint8_t rank,
                         size_t size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, kind, rank);
    gzFile file = gzopen(path, "rb");
    if (!file) {
        fprintf(stderr, "%s: %s; is dataset-fashion-mnist installed?\n", path, strerror(errno));
        return NULL;
    }
    uint8_t head[16], *elements = malloc(size);
    if (!elements || gzfread(head, 4, 1U + rank, file) != 1U + rank ||
        memcmp(head, (uint8_t[]){0, 0, 8, rank}, 4) != 0 || gzfread(elements, size, 1, file) != 1) {
        fprintf(stderr, "%s: cannot read %zu bytes of %s\n", path, size, kind);
        free(elements);
        elements = NULL;
    }
    gzclose(file);
    return elements;
}

bool examples_read(examples *set, const char *folder, const char *part, size_t count) {
    set->count = count;
    set->pixels = read_idx(folder, part, "images", 3, count * PIXELS);
    set->labels = set->pixels ? read_idx(folder, part, "labels", 1, count) : NULL;
    return set->labels != NULL;
}

void examples_free(examples *set) {
    free(set->pixels);
    free(set->labels);
}
