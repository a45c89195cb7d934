#include "server/http/outline.h"

#include "server/base/list.h"
#include "server/base/units.h"

#include <inttypes.h>
#include <string.h>

#define invalid(outline, ...) td_fail((outline)->reader.error, TD_INVALID_ARGUMENT, __VA_ARGS__)

enum { MAX_TENSORS = 16384 };

/* What a value is, by its place. */
typedef enum {
    IGNORED,
    BODY,
    ID,
    PARAMETERS,
    TIMEOUT,
    BINARY_DATA_OUTPUT,
    SEQUENCE_ID,
    INPUTS,
    INPUT,
    INPUT_NAME,
    DATATYPE,
    SHAPE,
    AXIS,
    DATA,
    ELEMENT,
    INPUT_PARAMETERS,
    BINARY_DATA_SIZE,
    INPUT_REGION,
    OUTPUTS,
    OUTPUT,
    OUTPUT_NAME,
    OUTPUT_PARAMETERS,
    BINARY_DATA,
    CLASSIFICATION,
    OUTPUT_REGION,
} field;

enum { SCALARS = JSON_NULL | JSON_BOOL | JSON_NUMBER | JSON_STRING };

static const struct {
    const char *key; /* for what lies in an array, only a name for messages */
    field parent;    /* the object that has this key */
    unsigned tokens;
    field items; /* of an array */
} fields[] = {
    [IGNORED] = {"", IGNORED, SCALARS | JSON_ARRAY | JSON_OBJECT},
    [BODY] = {"the body", IGNORED, JSON_OBJECT},
    [ID] = {"id", BODY, JSON_STRING},
    [PARAMETERS] = {"parameters", BODY, JSON_OBJECT},
    [TIMEOUT] = {"timeout", PARAMETERS, JSON_NUMBER},
    [BINARY_DATA_OUTPUT] = {"binary_data_output", PARAMETERS, JSON_BOOL},
    [SEQUENCE_ID] = {"sequence_id", PARAMETERS, SCALARS},
    [INPUTS] = {"inputs", BODY, JSON_ARRAY, INPUT},
    [INPUT] = {"an input", IGNORED, JSON_OBJECT},
    [INPUT_NAME] = {"name", INPUT, JSON_STRING},
    [DATATYPE] = {"datatype", INPUT, JSON_STRING},
    [SHAPE] = {"shape", INPUT, JSON_ARRAY, AXIS},
    [AXIS] = {"an axis", IGNORED, JSON_NUMBER},
    [DATA] = {"data", INPUT, JSON_ARRAY, ELEMENT},
    [ELEMENT] = {"an element", IGNORED, SCALARS | JSON_ARRAY, ELEMENT},
    [INPUT_PARAMETERS] = {"parameters", INPUT, JSON_OBJECT},
    [BINARY_DATA_SIZE] = {"binary_data_size", INPUT_PARAMETERS, JSON_NUMBER},
    [INPUT_REGION] = {"shared_memory_region", INPUT_PARAMETERS, SCALARS},
    [OUTPUTS] = {"outputs", BODY, JSON_ARRAY, OUTPUT},
    [OUTPUT] = {"an output", IGNORED, JSON_OBJECT},
    [OUTPUT_NAME] = {"name", OUTPUT, JSON_STRING},
    [OUTPUT_PARAMETERS] = {"parameters", OUTPUT, JSON_OBJECT},
    [BINARY_DATA] = {"binary_data", OUTPUT_PARAMETERS, JSON_BOOL},
    [CLASSIFICATION] = {"classification", OUTPUT_PARAMETERS, SCALARS},
    [OUTPUT_REGION] = {"shared_memory_region", OUTPUT_PARAMETERS, SCALARS},
};
_Static_assert(LENGTH_OF(fields) <= 32, "an object has a bit for each");

static bool has_seen(const struct json_frame *frame, field which) {
    return frame->seen_fields >> which & 1;
}

static bool lacks_memory(const struct outline *outline) {
    return td_fail(outline->reader.error, TD_OVERLOADED, "no memory now to read the JSON");
}

static bool read_key(struct outline *outline, td_text key) {
    const struct json_frame *frame = &outline->frames[outline->depth - 1];
    outline->next_field = IGNORED;
    for (field i = BODY; frame->field != IGNORED && i < LENGTH_OF(fields); i++) {
        if ((int)fields[i].parent == frame->field && td_text_is(key, fields[i].key))
            outline->next_field = (int)i;
    }
    return true;
}

/* Scalars. */

static bool read_text(struct outline *outline, field which, td_text text, td_text *copy) {
    if (!td_text_is_utf8(text))
        return invalid(outline, "%s: expected UTF-8, got %s", fields[which].key,
                       td_quote(text).string);
    *copy = (td_text){arena_copy(outline->reader.arena, text.bytes, text.length, 1), text.length};
    return copy->bytes || lacks_memory(outline);
}

static bool read_count(struct outline *outline, field which, td_text text, int64_t *count) {
    return (td_read_element(text, TD_INT64, count) && *count >= 0) ||
           invalid(outline, "%s: expected a whole number, 0 or more, got %s", fields[which].key,
                   td_quote(text).string);
}

static bool read_scalar(struct outline *outline, field which, td_text text) {
    struct json_tensor *tensor = outline->tensor;
    switch (which) {
    case ELEMENT:
        if (outline->element_count++ == 0)
            outline->element_depth = outline->depth;
        return outline->depth == outline->element_depth ||
               invalid(outline,
                       "data: element %" PRId64 " is nested to another depth than element 0",
                       outline->element_count - 1);
    case ID:
        return read_text(outline, which, text, &outline->id);
    case TIMEOUT:
        return read_count(outline, which, text, &outline->timeout_us);
    case BINARY_DATA_OUTPUT:
        outline->binary_outputs = td_text_is(text, "1");
        return true;
    case INPUT_NAME:
    case OUTPUT_NAME:
        return read_text(outline, which, text, &tensor->name);
    case DATATYPE:
        return td_datatype_parse(text, &tensor->head.dtype, outline->reader.error);
    case AXIS:
        return tensor->head.rank < TD_MAX_RANK
                   ? read_count(outline, which, text, &tensor->head.shape[tensor->head.rank++])
                   : invalid(outline, "a shape has 0 to %d axes", TD_MAX_RANK);
    case BINARY_DATA_SIZE:
        return read_count(outline, which, text, &tensor->binary_bytes);
    case BINARY_DATA:
        tensor->form = td_text_is(text, "1") ? FORM_BINARY : FORM_JSON;
        return true;
    case IGNORED:
        return true;
    default: /* Those that would change the answer. Some clients send them as 0 or empty. */
        return text.length == 0 || td_text_is(text, "0") ||
               invalid(outline, "the parameter %s is not supported", fields[which].key);
    }
}

/* Arrays and objects. */

static bool open_tensor(struct outline *outline, json_tensor_list *tensors) {
    if (tensors->count == MAX_TENSORS)
        return td_fail(outline->reader.error, TD_TOO_LARGE,
                       "a request may have %d inputs, and as many outputs", MAX_TENSORS);
    struct json_tensor *tensor = arena_take(outline->reader.arena, 1, sizeof *tensor);
    if (!tensor)
        return lacks_memory(outline);
    tensor->binary_bytes = -1;
    *(tensors->last ? &tensors->last->next : &tensors->first) = tensor;
    outline->tensor = tensors->last = tensor;
    tensors->count++;
    outline->element_count = 0;
    memset(outline->row_elements, -1, sizeof outline->row_elements);
    return true;
}

static bool open_frame(struct outline *outline, field which, bool is_object) {
    if (outline->depth == MAX_JSON_DEPTH)
        return td_fail(outline->reader.error, TD_TOO_LARGE, "the JSON is nested more than %d deep",
                       MAX_JSON_DEPTH);
    outline->frames[outline->depth++] =
        (struct json_frame){(int)which, is_object, .first_element = outline->element_count};
    if (which == DATA)
        outline->tensor->data.bytes =
            outline->reader.text.bytes + json_position(&outline->reader) - 1;
    return (which != INPUT && which != OUTPUT) ||
           open_tensor(outline, which == INPUT ? &outline->inputs : &outline->outputs);
}

/* Each nested array must hold whole axes, or its elements would not be where they seem to be. */
static bool check_nesting(const struct outline *outline, const td_tensor *head) {
    for (int depth = 0; depth < MAX_JSON_DEPTH && outline->element_count > 0; depth++) {
        int axis = 0;
        while (axis <= head->rank && outline->row_elements[depth] >= 0 &&
               td_axes_count(head, axis, head->rank) != outline->row_elements[depth])
            axis++;
        if (axis > head->rank)
            return invalid(outline, "data has rows of %" PRId64 ", which the shape %s has not",
                           outline->row_elements[depth], td_shape_phrase(head).string);
    }
    return true;
}

static bool check_input(const struct outline *outline, const struct json_frame *frame) {
    const struct json_tensor *input = outline->tensor;
    const td_tensor *head = &input->head;
    bool is_binary = input->binary_bytes >= 0;
    if (!has_seen(frame, DATATYPE) || !has_seen(frame, SHAPE))
        return invalid(outline, "%s is missing", has_seen(frame, DATATYPE) ? "shape" : "datatype");
    if (is_binary == has_seen(frame, DATA))
        return invalid(outline, "expected either data or parameters.binary_data_size");
    if (!td_tensor_check(head, outline->reader.error))
        return false;
    int64_t expected = is_binary ? (int64_t)td_tensor_bytes(head) : td_tensor_count(head);
    int64_t given = is_binary ? input->binary_bytes : outline->element_count;
    if (given != expected)
        return invalid(outline, "expected %" PRId64 " %s for %s %s, got %" PRId64, expected,
                       is_binary ? "bytes" : "elements", td_datatype_name(head->dtype),
                       td_shape_phrase(head).string, given);
    return check_nesting(outline, head);
}

static bool close_frame(struct outline *outline) {
    const struct json_frame *frame = &outline->frames[--outline->depth];
    struct json_tensor *tensor = outline->tensor;
    if (frame->field == ELEMENT) {
        int64_t count = outline->element_count - frame->first_element;
        int64_t *usual = &outline->row_elements[outline->depth];
        if (*usual >= 0 && *usual != count)
            return invalid(outline, "data has rows of %" PRId64 " and of %" PRId64, *usual, count);
        *usual = count;
    } else if (frame->field == DATA) {
        const char *end = outline->reader.text.bytes + json_position(&outline->reader);
        tensor->data.length = (size_t)(end - tensor->data.bytes);
    } else if (frame->field == INPUT || frame->field == OUTPUT) {
        if (!tensor->name.bytes)
            return invalid(outline, "name is missing");
        if (frame->field == INPUT && !check_input(outline, frame))
            return false;
        outline->tensor = NULL;
    }
    return frame->field != BODY || has_seen(frame, INPUTS) ||
           invalid(outline, "the body has no inputs");
}

/* A key whose value is null counts as absent. */
static bool read_value(struct outline *outline, json_token token, td_text text) {
    struct json_frame *frame = outline->depth ? &outline->frames[outline->depth - 1] : NULL;
    field which = !frame             ? BODY
                  : frame->is_object ? (field)outline->next_field
                                     : fields[frame->field].items;
    if (frame && frame->is_object && which != IGNORED) {
        if (token == JSON_NULL)
            return true;
        if (has_seen(frame, which))
            return invalid(outline, "%s is given twice", fields[which].key);
        frame->seen_fields |= 1U << which;
    }
    if (!(fields[which].tokens & token))
        return invalid(outline, "%s: expected %s, got %s", fields[which].key,
                       json_token_name(fields[which].tokens), json_token_name(token));
    return token == JSON_ARRAY || token == JSON_OBJECT
               ? open_frame(outline, which, token == JSON_OBJECT)
               : read_scalar(outline, which, text);
}

static bool visit(struct json_reader *reader, json_token token, td_text text) {
    struct outline *outline = CONTAINER_OF(reader, struct outline, reader);
    if (token == JSON_KEY   ? read_key(outline, text)
        : token == JSON_END ? close_frame(outline)
                            : read_value(outline, token, text))
        return true;
    const struct json_tensor *tensor = outline->tensor;
    bool is_input = tensor == outline->inputs.last;
    if (tensor && tensor->name.bytes)
        td_error_prefix(reader->error, "%s: ", td_quote(tensor->name).string);
    else if (tensor)
        td_error_prefix(reader->error, "%s[%zu]: ", is_input ? "inputs" : "outputs",
                        (is_input ? outline->inputs.count : outline->outputs.count) - 1);
    return false;
}

void outline_init(struct outline *outline, td_text json, struct arena *arena) {
    size_t mark = json.length >= 3 && memcmp(json.bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    *outline = (struct outline){.reader = {{json.bytes + mark, json.length - mark}, arena, visit}};
}
