/* A tensor that the command line names, and its elements. Its source is one of:
 *
 *     FILE          .npy, .npz, PNG or JPEG, told by the first bytes; "-" is standard input
 *     FILE:NAME     an array of a .npz file
 *     FILE:uint16   all the bits of a 16-bit PNG
 *     FILE:SHAPE[:DTYPE][:strides=A,B...][:offset=BYTES]
 *                   a view of a .npy file's elements, or of any other file's bytes
 *     SHAPE[:DTYPE] random elements, as in 8x64:float64, unless a file has that name */
#pragma once

#include "client/lib/tensord.h"
#include "client/tools/file.h"
#include "proto/tensor.h"

struct input {
    const char *source;
    const char *name;      /* of its argument, and so of the array to look for in a .npz file */
    td_dtype random_dtype; /* where the source names none; 0 for float32 */

    td_tensor tensor; /* its `data` points into `storage` */
    bool is_view;
    int64_t strides[TD_MAX_RANK];
    td_tensor storage; /* from malloc; once it is shared, from td_alloc */
};

/* The file that was read last, so that the planes of one frame need one read, from a pipe too. The
 * caller starts it zeroed, and frees `file.bytes`. */
struct file_cache {
    const char *path;
    struct file file;
};

bool input_is_random(const char *source);

/* A message names the source. */
bool input_load(struct input *input, uint64_t seed, struct file_cache *cache, td_error *error);

/* Makes `input` a copy of `loaded`, which may be itself, in the client's shared memory. */
bool input_share(struct input *input, const struct input *loaded, td_client *client,
                 td_error *error);

/* The argument points into the input. */
td_arg input_arg(const struct input *input);
