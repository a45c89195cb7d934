/* Where a streamed result goes: chunk by chunk into a .npy file, into memory for a picture, or
 * past a corner that is printed. */
#pragma once

#include "client/tensord.h"
#include "client/tools/ctl/corner.h"
#include "client/tools/output.h"
#include "client/tools/progress.h"

typedef enum { SINK_CORNER, SINK_NPY, SINK_PNG, SINK_JPEG } sink_kind;

typedef struct {
    sink_kind kind;
    output_file file;
    corner corner;
    td_tensor picture;
    bool begun;
    progress_bar progress;
    int64_t start_ns;
    td_error error; /* why the sink cancelled the request */
} sink;

/* Tells the kind from a path's ending; NULL is SINK_CORNER. */
bool sink_kind_of(const char *path, sink_kind *kind, td_error *error);

/* Whether or not it succeeds, sink_close follows. */
bool sink_open(sink *to, const char *path, td_error *error);

/* The context is the sink. */
td_chunk_callback sink_take;

/* After the last chunk of `whole`: completes the file, or prints. */
bool sink_finish(sink *to, const td_tensor *whole, td_error *error);

/* Unless the sink was finished, this leaves no trace of it. */
void sink_close(sink *to);
