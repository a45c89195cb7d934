#include "server/http/encode.h"

#include "server/base/units.h"

#include <string.h>

enum { SLICE_ELEMENTS = 2048 };

static bool lacks_memory(td_error *error) {
    return td_fail(error, TD_OVERLOADED, "no memory now for the reply");
}

static size_t most_text_bytes(td_dtype dtype, size_t elements) {
    return elements * (td_element_text_bytes(dtype) + strlen(","));
}

static bool take_results(struct http_encoder *encoder, const struct outline *outline,
                         const struct job *job) {
    struct arena *arena = outline->reader.arena;
    const struct json_tensor *output = outline->outputs.first;
    if (!(encoder->results = arena_take(arena, job_result_count(job), sizeof *encoder->results)))
        return false;
    for (size_t i = 0; i < job_result_count(job); i++, output = output ? output->next : NULL) {
        td_text name = result_name(&job->key, i);
        struct http_result *result = &encoder->results[encoder->count++];
        *result = (struct http_result){{arena_copy(arena, name.bytes, name.length, 1), name.length},
                                       job_plan(job)->outputs[i],
                                       block_retain(job_result_block(job, i)),
                                       output && output->form ? output->form == FORM_BINARY
                                                              : outline->binary_outputs};
        result->tensor.data = job->buffers.outputs[i];
        if (!result->name.bytes)
            return false;
    }
    return true;
}

/* It takes the room for the longest text at once: growing would copy, and could fail late. */
static bool reserve_text(struct http_encoder *encoder, size_t result_bytes, td_error *error) {
    enum { HEAD_BYTES = 256 };
    size_t bytes = 0, limit = encoder->writer->budget->limit;
    for (size_t i = 0; i < encoder->count; i++) {
        const struct http_result *result = &encoder->results[i];
        size_t elements = result->is_binary ? 0 : (size_t)td_tensor_count(&result->tensor);
        bytes +=
            HEAD_BYTES + 2 * result->name.length + most_text_bytes(result->tensor.dtype, elements);
    }
    if (budget_cost(bytes) + result_bytes > limit)
        return td_fail(error, TD_TOO_LARGE,
                       "the results need %zu bytes of memory as JSON, over the limit of %zu; ask "
                       "for binary_data",
                       bytes + result_bytes, limit);
    return writer_reserve(encoder->writer, bytes) || lacks_memory(error);
}

bool http_encoder_init(struct http_encoder *encoder, struct writer *writer,
                       const struct outline *outline, const struct job *job, td_error *error) {
    *encoder = (struct http_encoder){writer};
    write_raw(writer, "{\"model_name\":");
    const struct program *program = job->key.program;
    write_string(writer, (program->whole ? program->whole : program)->steps->model);
    write_raw(writer, ",\"model_version\":\"1\"");
    if (outline->id.bytes) {
        write_raw(writer, ",\"id\":");
        write_string(writer, outline->id);
    }
    write_raw(writer, ",\"outputs\":[");
    return (take_results(encoder, outline, job) || lacks_memory(error)) &&
           reserve_text(encoder, job->result_bytes, error);
}

static void open_result(struct writer *writer, const struct http_result *result) {
    const td_tensor *tensor = &result->tensor;
    write_raw(writer, "{\"name\":");
    write_string(writer, result->name);
    write_raw(writer, ",\"datatype\":\"");
    write_raw(writer, td_datatype_name(tensor->dtype));
    write_raw(writer, "\",\"shape\":[");
    for (int axis = 0; axis < tensor->rank; axis++) {
        write_raw(writer, axis ? "," : "");
        write_integer(writer, tensor->shape[axis]);
    }
    write_raw(writer,
              result->is_binary ? "],\"parameters\":{\"binary_data_size\":" : "],\"data\":[");
    if (result->is_binary)
        write_integer(writer, (int64_t)td_tensor_bytes(tensor));
}

static void write_elements(struct writer *writer, const td_tensor *tensor, size_t first,
                           size_t end) {
    char *text = writer_reserve(writer, most_text_bytes(tensor->dtype, end - first));
    size_t size = td_dtype_size(tensor->dtype);
    for (size_t i = first; text && i < end; i++) {
        if (i > 0)
            *text++ = ',';
        text = td_write_element(text, tensor->dtype, (const char *)tensor->data + i * size);
        writer->length = (size_t)(text - writer->block);
    }
}

static void write_some_of_result(struct http_encoder *encoder) {
    const struct http_result *result = &encoder->results[encoder->next];
    size_t count = result->is_binary ? 0 : (size_t)td_tensor_count(&result->tensor);
    size_t first = encoder->next_element, end = MIN(count, first + SLICE_ELEMENTS);
    if (first == 0) {
        write_raw(encoder->writer, encoder->next ? "," : "");
        open_result(encoder->writer, result);
    }
    write_elements(encoder->writer, &result->tensor, first, end);
    encoder->next_element = end < count ? end : 0;
    if (end == count) {
        write_raw(encoder->writer, result->is_binary ? "}}" : "]}");
        encoder->next++;
    }
}

work_status http_encode_slice(struct http_encoder *encoder, td_error *error) {
    if (encoder->next < encoder->count)
        write_some_of_result(encoder);
    if (encoder->next == encoder->count)
        write_raw(encoder->writer, "]}");
    if (encoder->writer->failed) {
        lacks_memory(error);
        return WORK_FAILED;
    }
    return encoder->next < encoder->count ? WORK_GOES_ON : WORK_DONE;
}

void http_encoder_clear(struct http_encoder *encoder) {
    while (encoder->count > 0)
        block_release(encoder->results[--encoder->count].block);
}
