/* Where results go: to a preview on standard output, or to a file. A streamed result reaches a
 * preview or a .npy file chunk by chunk, while the other formats need it whole. */
#pragma once

#include "client/lib/tensord.h"
#include "client/tools/ctl/preview.h"
#include "client/tools/output.h"
#include "client/tools/progress.h"

typedef enum { FORMAT_PREVIEW, FORMAT_NPY, FORMAT_NPZ, FORMAT_PNG, FORMAT_JPEG } output_format;

/* A zeroed one is a preview. */
typedef struct {
    output_format format;
    const char *path;
} output_target;

struct destination {
    output_format format;
    struct output output;
    struct preview preview;
    bool begun;
    struct progress progress;
    int64_t start_ns;
    td_error error; /* why the callback cancelled the request */
};

/* The ending or a prefix such as "png:" tells the format, which is otherwise .npy. */
bool output_target_parse(const char *text, output_target *target, td_error *error);

/* Whether or not it succeeds, destination_close follows. */
bool destination_open(struct destination *destination, output_target target, td_error *error);

/* The option that streams a result to it, or a zeroed one. */
td_arg destination_option(struct destination *destination);

/* Completes the file, or prints. A result without data is the one that was streamed. Only a preview
 * and .npz take more than one. */
bool destination_finish(struct destination *destination, const td_result *results, size_t count,
                        td_error *error);

/* Unless the destination was finished, this leaves no trace of it. */
void destination_close(struct destination *destination);
