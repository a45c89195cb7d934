/* Where a streamed result goes: chunk by chunk into a .npy file, into memory for a picture, or
 * past a preview that is printed. */
#pragma once

#include "client/lib/tensord.h"
#include "client/tools/ctl/preview.h"
#include "client/tools/output.h"
#include "client/tools/progress.h"

typedef enum { FORMAT_PREVIEW, FORMAT_NPY, FORMAT_PNG, FORMAT_JPEG } output_format;

struct destination {
    output_format kind;
    struct output file;
    struct preview preview;
    td_tensor picture;
    bool begun;
    struct progress progress;
    int64_t start_ns;
    td_error error; /* why the destination cancelled the request */
};

/* Tells the kind from a path's ending; NULL is FORMAT_PREVIEW. */
bool output_format_of(const char *path, output_format *kind, td_error *error);

/* Whether or not it succeeds, destination_close follows. */
bool destination_open(struct destination *to, const char *path, td_error *error);

/* The context is the destination. */
td_chunk_callback destination_take;

/* After the last chunk of `whole`: completes the file, or prints. */
bool destination_finish(struct destination *to, const td_tensor *whole, td_error *error);

/* Unless the destination was finished, this leaves no trace of it. */
void destination_close(struct destination *to);
