#include "client/lib/args.h"

td_arg td_tensor_arg(const char *name, const td_tensor *tensor) {
    return (td_arg){.kind = ARG_TENSOR, .name = name, .pointer = tensor};
}

td_arg td_strided_arg(const char *name, const td_tensor *tensor, const int64_t *strides) {
    return (td_arg){.kind = ARG_STRIDED, .name = name, .pointer = tensor, .value.strides = strides};
}

td_arg td_named_arg(const char *name, const char *tensor_name) {
    return (td_arg){.kind = ARG_NAMED, .name = name, .pointer = tensor_name};
}

td_arg td_int_arg(const char *name, int64_t value) {
    return (td_arg){.kind = ARG_INT, .name = name, .value.integer = value};
}

td_arg td_float_arg(const char *name, double value) {
    return (td_arg){.kind = ARG_FLOAT, .name = name, .value.real = value};
}

td_arg td_bool_arg(const char *name, bool value) {
    return (td_arg){.kind = ARG_BOOL, .name = name, .value.integer = value};
}

td_arg td_text_arg(const char *name, const char *text) {
    return (td_arg){.kind = ARG_TEXT, .name = name, .pointer = text};
}

td_arg td_ints_arg(const char *name, const int64_t *values, size_t count) {
    return (td_arg){
        .kind = ARG_INTS, .name = name, .pointer = values, .value.integer = (int64_t)count};
}

td_arg td_list_arg(const char *name, const td_arg *items) {
    return (td_arg){.kind = ARG_LIST, .name = name, .pointer = items};
}

td_arg td_map_arg(const char *name, const td_arg *entries) {
    return (td_arg){.kind = ARG_MAP, .name = name, .pointer = entries};
}

td_arg td_step(const char *op, const td_arg *args) {
    return (td_arg){.kind = ARG_STEP, .name = op, .pointer = args};
}

td_arg td_steps(const td_pipeline *pipeline) {
    return (td_arg){.kind = ARG_PIPELINE, .name = __func__, .pointer = pipeline};
}

td_arg td_as(const char *tensor_name) {
    return (td_arg){.kind = ARG_AS, .name = __func__, .pointer = tensor_name};
}

td_arg td_store(const char *tensor_name) {
    return (td_arg){.kind = ARG_STORE, .name = __func__, .pointer = tensor_name};
}

td_arg td_output(const char *name) {
    return (td_arg){.kind = ARG_OUTPUT, .name = __func__, .pointer = name};
}

td_arg td_into(const td_tensor *buffer) {
    return (td_arg){.kind = ARG_INTO, .name = __func__, .pointer = buffer};
}

td_arg td_on_chunk(td_chunk_callback *callback, void *context) {
    return (td_arg){
        .kind = ARG_ON_CHUNK, .name = __func__, .pointer = context, .value.callback = callback};
}

td_arg td_dry_run(void) {
    return (td_arg){.kind = ARG_DRY_RUN, .name = __func__};
}

td_arg td_profile(void) {
    return (td_arg){.kind = ARG_PROFILE, .name = __func__};
}

td_arg td_timeout_ms(int64_t timeout_ms) {
    return (td_arg){.kind = ARG_TIMEOUT, .name = __func__, .value.integer = timeout_ms};
}

td_arg td_stream(bool in_chunks) {
    return (td_arg){.kind = ARG_STREAM, .name = __func__, .value.integer = in_chunks};
}
