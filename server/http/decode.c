#include "server/http/decode.h"

#include "server/base/units.h"
#include "server/requests/compute.h"

bool http_decoder_init(struct http_decoder *decoder, struct body *body, size_t json_length,
                       struct arena *arena, td_error *error) {
    *decoder = (struct http_decoder){body, .binary_offset = json_length};
    if (json_length == 0 || json_length > body->length)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       body->length ? "Inference-Header-Content-Length: expected 1 to %zu, got %zu"
                                    : "expected a body of JSON with the inputs",
                       body->length, json_length);
    outline_init(&decoder->outline, (td_text){body->block, json_length}, arena);
    return true;
}

void http_decoder_clear(struct http_decoder *decoder) {
    while (decoder->payload_count > 0)
        block_release(decoder->payloads[--decoder->payload_count].block);
}

/* The payloads. */

/* Before anything is allocated: the binary tensors must be all that follows the JSON. */
static bool check_sizes(const struct http_decoder *decoder, td_error *error) {
    size_t binary_bytes = 0, cost = block_capacity(decoder->body->block);
    for (const struct json_tensor *input = decoder->outline.inputs.first; input;
         input = input->next) {
        size_t bytes = td_tensor_bytes(&input->head);
        binary_bytes += input->binary_bytes < 0 ? 0 : bytes;
        cost += input->binary_bytes < 0 ? budget_cost(bytes) : 0;
    }
    size_t rest = decoder->body->length - decoder->binary_offset;
    if (binary_bytes != rest)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the binary tensors have %zu bytes, and %zu follow the JSON, whose length "
                       "is Inference-Header-Content-Length",
                       binary_bytes, rest);
    return cost <= decoder->body->budget->limit ||
           td_fail(error, TD_TOO_LARGE,
                   "the body and its tensors need %zu bytes of memory, over the limit of %zu", cost,
                   decoder->body->budget->limit);
}

/* The first pass has counted the elements, so they fit. */
static bool read_element(struct json_reader *reader, json_token token, td_text text) {
    struct http_decoder *decoder = CONTAINER_OF(reader, struct http_decoder, reader);
    td_dtype dtype = decoder->input->head.dtype;
    if (token == JSON_ARRAY || token == JSON_END)
        return true;
    bool is_number = token == JSON_NUMBER || (token == JSON_BOOL && dtype == TD_BOOL8);
    if (is_number && td_read_element(text, dtype, decoder->next_element)) {
        decoder->next_element += td_dtype_size(dtype);
        return true;
    }
    const char *first = decoder->payloads[decoder->payload_count - 1].bytes;
    return td_fail(reader->error, TD_INVALID_ARGUMENT, "%s: element %zu: %s cannot hold %s",
                   td_quote(decoder->input->name).string,
                   (size_t)(decoder->next_element - first) / td_dtype_size(dtype),
                   td_datatype_name(dtype),
                   is_number ? td_quote(text).string : json_token_name(token));
}

/* A binary tensor stays where it is in the body. */
static bool add_payload(struct http_decoder *decoder, td_error *error) {
    const struct json_tensor *input = decoder->input;
    struct body *body = decoder->body;
    struct payload payload = {.length = td_tensor_bytes(&input->head)};
    if (input->binary_bytes >= 0) {
        payload.bytes = body->block + decoder->binary_offset;
        payload.block = block_retain(body->block);
        decoder->binary_offset += payload.length;
    } else if ((payload.block = budget_take(body->budget, payload.length))) {
        payload.bytes = decoder->next_element = payload.block;
    } else {
        return td_fail(error, TD_OVERLOADED, "no memory now for a tensor of %zu bytes",
                       payload.length);
    }
    decoder->payloads[decoder->payload_count++] = payload;
    decoder->reader =
        (struct json_reader){input->data, decoder->outline.reader.arena, read_element};
    return true;
}

static bool start_second_pass(struct http_decoder *decoder, td_error *error) {
    const struct outline *outline = &decoder->outline;
    decoder->input = outline->inputs.first;
    decoder->payloads =
        arena_take(outline->reader.arena, outline->inputs.count, sizeof *decoder->payloads);
    return (decoder->payloads || td_fail(error, TD_OVERLOADED, "no memory now to read the JSON")) &&
           check_sizes(decoder, error);
}

work_status http_decode_slice(struct http_decoder *decoder, td_error *error) {
    if (!decoder->payloads) {
        work_status status = json_read_slice(&decoder->outline.reader, error);
        return status == WORK_FAILED || (status == WORK_DONE && !start_second_pass(decoder, error))
                   ? WORK_FAILED
                   : WORK_GOES_ON;
    }
    const struct json_tensor *input = decoder->input;
    if (!input)
        return WORK_DONE;
    if (!decoder->reader.visit && !add_payload(decoder, error))
        return WORK_FAILED;
    work_status status = input->data.length ? json_read_slice(&decoder->reader, error) : WORK_DONE;
    if (status != WORK_DONE)
        return status;
    decoder->reader.visit = NULL;
    decoder->input = input->next;
    return decoder->input ? WORK_GOES_ON : WORK_DONE;
}

/* The program. */

static bool add_input(struct program *program, const struct json_tensor *input,
                      struct argument *argument, td_error *error) {
    *argument = (struct argument){input->name, .tensor_count = 1};
    struct operand operand = {TENSOR_INLINE, .view = view_row_major(&input->head),
                              .reach = {0, (int64_t)td_tensor_bytes(&input->head)},
                              .key = "inputs"};
    return (argument->tensors = program_take(program, 1, sizeof(reference), error)) &&
           program_copy_text(program, &argument->name, error) &&
           program_add_operand(program, &operand, argument->tensors, error);
}

static bool add_step(struct program *program, const struct outline *outline, td_text model,
                     td_error *error) {
    struct program_step *step = program->steps = program_take(program, 1, sizeof *step, error);
    if (!step ||
        !(step->arguments =
              program_take(program, outline->inputs.count, sizeof *step->arguments, error)) ||
        (outline->outputs.count > 0 &&
         !(step->outputs = program_take(program, outline->outputs.count, sizeof(td_text), error))))
        return false;
    for (const struct json_tensor *input = outline->inputs.first; input; input = input->next) {
        if (!add_input(program, input, &step->arguments[step->argument_count++], error))
            return false;
    }
    for (const struct json_tensor *output = outline->outputs.first; output; output = output->next) {
        step->outputs[step->output_count] = output->name;
        if (!program_copy_text(program, &step->outputs[step->output_count++], error))
            return false;
    }
    program->step_count = program->model_count = 1;
    program->gives = GIVES_ALL;
    step->model = model;
    return program_copy_text(program, &step->model, error);
}

struct request *http_decoder_request(const struct http_decoder *decoder,
                                     const struct request_head *head, td_text model,
                                     td_error *error) {
    const struct outline *outline = &decoder->outline;
    call_options options = {.timeout_ms = ((uint64_t)outline->timeout_us + 999) / 1000};
    struct program *program = program_new(&options, error);
    struct request *request = NULL;
    if (program && add_step(program, outline, model, error) && program_finish(program, error))
        request = request_new(head, &computation_type, program, error);
    program_release(program);
    for (size_t i = 0; request && i < decoder->payload_count; i++) {
        request->payloads[i] = decoder->payloads[i];
        block_retain(request->payloads[i].block);
    }
    return request;
}
