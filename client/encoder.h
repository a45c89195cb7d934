/* One request while it is being written. encode.c writes its envelope, steps and options, and
 * encoder.c its arguments. */
#pragma once

#include "client/options.h"
#include "client/regions.h"
#include "client/request.h"
#include "proto/message.h"

typedef struct {
    msgpack_packer packer;
    td_request *request;
    const td_regions *regions;
    td_options options;
    const td_arg *step;   /* the one that is being written, or NULL */
    bool texts_are_names; /* of stored tensors, as those of `get` are */
    bool shares_into;     /* the daemon reads an input from the memory that the result goes to */
    bool out_of_memory;
} td_encoder;

/* The packer's callback, whose context is the encoder. */
int td_encoder_append(void *context, const char *bytes, size_t size);

/* Writes the name and the value of each argument among `args`, and notes in the request's order
 * what they mean for repeating it. */
bool td_write_arguments(td_encoder *coder, const td_arg *args, td_error *error);
