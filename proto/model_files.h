/* Opens an ONNX file and its external data, by one rule for the daemon and its clients.
 *
 * The caller reads and closes each descriptor. After the last read, td_model_files_changed tells
 * whether what it has read may be a mixture of two versions. These functions block. */
#pragma once

#include "proto/error.h"

#include <sys/stat.h>

struct td_opened_file {
    char *path;         /* with its links unresolved, so that switching one counts as a change */
    struct stat status; /* before it was read */
};

/* Zeroed at first. Whether or not anything fails, td_model_files_free follows. */
typedef struct {
    struct td_opened_file *opened; /* the model, and then its data */
    size_t count;
} td_model_files;

/* Gives the descriptor of a regular file and its size, or -1. An error names the file. */
int td_model_files_open(td_model_files *files, const char *path, size_t *bytes, td_error *error);

/* Likewise for external data, once the model has been opened. A stranger's model must not read any
 * other file of the user's. So the location is relative and has no "..", and with its links
 * resolved, the data lies under the model's folder or under that of the resolved model file. */
int td_model_files_open_data(td_model_files *files, td_text location, size_t *bytes,
                             td_error *error);

/* Whether any of the paths now leads to another file, or to none, or its file has been written. */
bool td_model_files_changed(const td_model_files *files);

void td_model_files_free(td_model_files *files);
