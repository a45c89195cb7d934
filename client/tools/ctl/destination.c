#include "client/tools/ctl/destination.h"

#include "client/tools/clock.h"
#include "client/tools/ctl/print.h"
#include "client/tools/npy.h"
#include "client/tools/picture.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool output_format_of(const char *path, output_format *kind, td_error *error) {
    static const struct {
        const char *ending;
        output_format kind;
    } endings[] = {
        {".npy", FORMAT_NPY}, {".png", FORMAT_PNG}, {".jpg", FORMAT_JPEG}, {".jpeg", FORMAT_JPEG}};
    *kind = FORMAT_PREVIEW;
    if (!path)
        return true;
    const char *ending = strrchr(basename(path), '.') ?: ".npy";
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        if (strcasecmp(ending, endings[i].ending) == 0) {
            *kind = endings[i].kind;
            return true;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "%s: an output file ends in .npy, .png or .jpg",
                   path);
}

bool destination_open(struct destination *to, const char *path, td_error *error) {
    *to = (struct destination){.progress = progress_start(), .start_ns = now_ns()};
    return output_format_of(path, &to->kind, error) &&
           (!path || output_open(&to->file, path, error));
}

static picture_format format_of(const struct destination *to) {
    return to->kind == FORMAT_PNG ? PICTURE_PNG : PICTURE_JPEG;
}

static bool begin(struct destination *to, const td_tensor *whole, td_error *error) {
    if (to->begun || to->kind == FORMAT_PREVIEW)
        return true;
    to->begun = true;
    if (to->kind == FORMAT_NPY) {
        npy_header header = npy_header_of(whole);
        return output_write(&to->file, header.bytes, header.size, error);
    }
    if (!picture_check(whole, format_of(to), error)) {
        td_error_prefix(error, "%s: ", to->file.path);
        return false;
    }
    to->picture = *whole;
    to->picture.data = malloc(td_tensor_bytes(whole));
    return to->picture.data || td_fail(error, TD_NO_MEMORY, "no memory for the picture");
}

static void show_progress(struct destination *to, double done, double total) {
    int64_t now = now_ns();
    if (now < to->progress.due_ns)
        return;
    double rate = done / (double)(now - to->start_ns) * NS_PER_SECOND;
    progress_draw(&to->progress, done / total, "%.0f of %.0f MB, %.0f MB/s, %.0f s left",
                  done / 1e6, total / 1e6, rate / 1e6, (total - done) / rate);
}

bool destination_take(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                      size_t size) {
    struct destination *to = context;
    if (!begin(to, whole, &to->error))
        return false;
    if (size == 0)
        return true;
    show_progress(to, (double)(offset + size), (double)td_tensor_bytes(whole));
    if (to->kind == FORMAT_NPY)
        return output_write(&to->file, bytes, size, &to->error);
    if (to->kind == FORMAT_PREVIEW)
        preview_collect(&to->preview, whole, offset, bytes, size);
    else
        memcpy((char *)to->picture.data + offset, bytes, size);
    return true;
}

bool destination_finish(struct destination *to, const td_tensor *whole, td_error *error) {
    progress_erase(&to->progress);
    if (to->kind == FORMAT_PREVIEW) {
        print_shape(whole);
        preview_print(&to->preview, whole, stdout);
        return true;
    }
    /* An empty result has had no chunk to begin it. */
    return begin(to, whole, error) &&
           (to->kind == FORMAT_NPY ||
            picture_encode(&to->picture, format_of(to), to->file.stream, error)) &&
           output_commit(&to->file, error);
}

void destination_close(struct destination *to) {
    progress_erase(&to->progress);
    output_discard(&to->file);
    free(to->picture.data);
}
