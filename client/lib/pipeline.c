#include "client/lib/pipeline.h"

#include "client/lib/args.h"
#include "client/lib/request.h"
#include "proto/scanner.h"

#include <msgpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct td_pipeline {
    td_buffer steps; /* of td_arg */
    msgpack_zone copies;
    td_error error;
};

td_pipeline *td_pipeline_new(void) {
    td_pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (pipeline && msgpack_zone_init(&pipeline->copies, MSGPACK_ZONE_CHUNK_SIZE))
        return pipeline;
    free(pipeline);
    return NULL;
}

void td_pipeline_free(td_pipeline *pipeline) {
    if (!pipeline)
        return;
    td_buffer_discard(&pipeline->steps);
    msgpack_zone_destroy(&pipeline->copies);
    free(pipeline);
}

static void *allocate(td_pipeline *pipeline, size_t size) {
    void *space = msgpack_zone_malloc(&pipeline->copies, size);
    if (!space)
        td_out_of_memory(&pipeline->error);
    return space;
}

static void *copy_bytes(td_pipeline *pipeline, const void *bytes, size_t size) {
    void *copy = bytes ? allocate(pipeline, size) : NULL;
    return copy ? memcpy(copy, bytes, size) : NULL;
}

static const char *copy_string(td_pipeline *pipeline, const char *string) {
    return string ? copy_bytes(pipeline, string, strlen(string) + 1) : NULL;
}

static td_arg *copy_array(td_pipeline *pipeline, const td_arg *args, int depth);

static const void *copy_pointee(td_pipeline *pipeline, const td_arg *arg, int depth) {
    size_t count = (size_t)arg->value.integer;
    switch (arg->kind) {
    case ARG_TENSOR:
    case ARG_STRIDED:
        return copy_bytes(pipeline, arg->pointer, sizeof(td_tensor));
    case ARG_NAMED:
    case ARG_TEXT:
    case ARG_AS:
    case ARG_STORE:
        return copy_string(pipeline, arg->pointer);
    case ARG_INTS:
        return count <= TD_MAX_VALUES ? copy_bytes(pipeline, arg->pointer, count * sizeof(int64_t))
                                      : NULL;
    case ARG_MAP:
    case ARG_LIST: /* the encoder refuses a deeper one unread */
        return depth < TD_MAX_NESTING ? copy_array(pipeline, arg->pointer, depth + 1) : NULL;
    default:
        return NULL;
    }
}

static const int64_t *copy_strides(td_pipeline *pipeline, const td_arg *view) {
    const td_tensor *tensor = view->pointer;
    if (!tensor || tensor->rank < 0 || tensor->rank > TD_MAX_RANK)
        return NULL; /* the encoder refuses the tensor */
    return copy_bytes(pipeline, view->value.strides, (size_t)tensor->rank * sizeof(int64_t));
}

/* The copy has a second zeroed end, which leaves room for a td_as. */
static td_arg *copy_array(td_pipeline *pipeline, const td_arg *args, int depth) {
    size_t count = td_arg_count(args);
    td_arg *copy = allocate(pipeline, (count + 2) * sizeof *copy);
    if (!copy)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        copy[i] = args[i];
        copy[i].name = copy_string(pipeline, args[i].name);
        copy[i].pointer = copy_pointee(pipeline, &args[i], depth);
        if (args[i].kind == ARG_STRIDED)
            copy[i].value.strides = copy_strides(pipeline, &args[i]);
    }
    copy[count] = copy[count + 1] = (td_arg){0};
    return copy;
}

const char *td_add_step(td_pipeline *pipeline, const char *op, const td_arg *args) {
    td_arg *copy = pipeline ? copy_array(pipeline, args, 0) : NULL, *as = copy;
    if (!copy)
        return "";
    while (as->kind != ARG_END && as->kind != ARG_AS)
        as++;
    if (as->kind == ARG_END) {
        char name[32];
        snprintf(name, sizeof name, "step:%zu", pipeline->steps.size / sizeof(td_arg));
        *as = td_as(copy_string(pipeline, name));
    }
    td_arg step = td_step(copy_string(pipeline, op), copy);
    if (!op)
        td_error_set(&pipeline->error, TD_INVALID_ARGUMENT, "a step's operator is NULL");
    if (!td_buffer_append(&pipeline->steps, &step, sizeof step))
        td_out_of_memory(&pipeline->error);
    return as->pointer ? as->pointer : "";
}

bool td_pipeline_read(const td_pipeline *pipeline, const td_arg **steps, size_t *count,
                      td_error *error) {
    if (!pipeline)
        return td_fail(error, TD_NO_MEMORY, "td_steps: the pipeline is NULL");
    if (pipeline->error.code != TD_OK) {
        *error = pipeline->error;
        return false;
    }
    *steps = (const td_arg *)pipeline->steps.bytes;
    *count = pipeline->steps.size / sizeof(td_arg);
    return true;
}
