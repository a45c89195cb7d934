#include "client/tools/ctl/destination.h"

#include "client/lib/clock.h"
#include "client/tools/ctl/print.h"
#include "client/tools/npy.h"
#include "client/tools/npz.h"
#include "client/tools/picture.h"
#include "proto/tensor.h"

#include <strings.h>

bool output_target_parse(const char *text, output_target *target, td_error *error) {
    static const struct {
        const char *name;
        output_format format;
    } formats[] = {{"npy", FORMAT_NPY},
                   {"npz", FORMAT_NPZ},
                   {"png", FORMAT_PNG},
                   {"jpg", FORMAT_JPEG},
                   {"jpeg", FORMAT_JPEG}};
    const char *path, *name = output_format_name(text, "npy", &path);
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        if (strcasecmp(name, formats[i].name) == 0) {
            *target = (output_target){formats[i].format, path};
            return true;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s: an output file ends in .npy, .npz, .png or .jpg", text);
}

bool destination_open(struct destination *destination, output_target target, td_error *error) {
    *destination =
        (struct destination){target.format, .progress = progress_start(), .start_ns = now_ns()};
    return target.format == FORMAT_PREVIEW || output_open(&destination->output, target.path, error);
}

static bool write_npy(struct destination *destination, const td_tensor *whole, const void *bytes,
                      size_t size, td_error *error) {
    npy_header header = destination->begun ? (npy_header){0} : npy_header_of(whole);
    destination->begun = true;
    return output_write(&destination->output, header.bytes, header.size, error) &&
           output_write(&destination->output, bytes, size, error);
}

static void show_progress(struct destination *destination, double done, double total) {
    int64_t now = now_ns();
    if (now < destination->progress.due_ns)
        return;
    double rate = done / (double)(now - destination->start_ns) * NS_PER_SECOND;
    progress_draw(&destination->progress, done / total, "%s of %s, %s/s, %.0f s left",
                  td_size_phrase(done).string, td_size_phrase(total).string,
                  td_size_phrase(rate).string, (total - done) / rate);
}

static bool take_chunk(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                       size_t size) {
    struct destination *destination = context;
    show_progress(destination, (double)(offset + size), (double)td_tensor_bytes(whole));
    if (destination->format == FORMAT_NPY)
        return write_npy(destination, whole, bytes, size, &destination->error);
    preview_collect(&destination->preview, whole, offset, bytes, size);
    return true;
}

td_arg destination_option(struct destination *destination) {
    bool streams = destination->format == FORMAT_NPY || destination->format == FORMAT_PREVIEW;
    return streams ? td_on_chunk(take_chunk, destination) : (td_arg){0};
}

static void print_previews(struct preview *preview, const td_result *results, size_t count) {
    for (const td_result *result = results; result < results + count; result++) {
        const td_tensor *tensor = &result->tensor;
        if (tensor->data)
            preview_collect(preview, tensor, 0, tensor->data, td_tensor_bytes(tensor));
        print_shape(result);
        preview_print(preview, tensor, stdout);
    }
}

static bool write_file(struct destination *destination, const td_result *results, size_t count,
                       td_error *error) {
    struct output *output = &destination->output;
    const td_tensor *first = &results->tensor;
    if (destination->format == FORMAT_NPY)
        return write_npy(destination, first, first->data, first->data ? td_tensor_bytes(first) : 0,
                         error);
    if (destination->format == FORMAT_NPZ)
        return npz_write(output, results, count, error);
    picture_format format = destination->format == FORMAT_PNG ? PICTURE_PNG : PICTURE_JPEG;
    return picture_encode(first, format, output->stream, error) || td_blame(output->path, error);
}

bool destination_finish(struct destination *destination, const td_result *results, size_t count,
                        td_error *error) {
    progress_erase(&destination->progress);
    if (destination->format != FORMAT_PREVIEW)
        return write_file(destination, results, count, error) &&
               output_commit(&destination->output, error);
    print_previews(&destination->preview, results, count);
    return true;
}

void destination_close(struct destination *destination) {
    progress_erase(&destination->progress);
    output_discard(&destination->output);
}
