#include "tests/onnx/script.h"

#include "kernels/scalar.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 4, MAX_ELEMENTS = 1 << 22, MAX_DEPTH = 100 };

/* The field numbers of ONNX's messages. */
enum { MODEL_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET, MODEL_METADATA = 14, MODEL_FUNCTION = 25 };
enum { FUNCTION_NAME = 1, FUNCTION_INPUT = 4, FUNCTION_OUTPUT, FUNCTION_NODE = 7 };
enum { FUNCTION_OPSET = 9, FUNCTION_DOMAIN, FUNCTION_DEFAULT };
enum { GRAPH_NODE = 1, GRAPH_NAME, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_OP = 4, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TYPE = 20, ATTRIBUTE_REFERENCE };
enum { TENSOR_DIMS = 1, TENSOR_TYPE, TENSOR_FLOATS = 4, TENSOR_INT32S, TENSOR_INT64S = 7 };
enum { TENSOR_NAME = 8, TENSOR_RAW, TENSOR_DOUBLES, TENSOR_EXTERNAL = 13, TENSOR_LOCATION };

/* An attribute's type is one less than the number of the field that holds its value. */
enum {
    TYPE_FLOAT = 1,
    TYPE_INT,
    TYPE_STRING,
    TYPE_TENSOR,
    TYPE_GRAPH,
    TYPE_FLOATS,
    TYPE_INTS,
    TYPE_STRINGS
};

static const int element_types[TD_DTYPE_END] = {
    [TD_FLOAT32] = 1, [TD_UINT8] = 2, [TD_INT8] = 3,  [TD_UINT16] = 4,   [TD_INT16] = 5,
    [TD_INT32] = 6,   [TD_INT64] = 7, [TD_BOOL8] = 9, [TD_FLOAT16] = 10, [TD_FLOAT64] = 11};

struct parser {
    const char *next;
    struct script *script;
    size_t capacity;
    int64_t opset;
    int depth;
    bool failed;
};

typedef enum { IN_MODEL, IN_BRANCH, IN_FUNCTION } body_kind;

static void put_bytes(struct parser *parser, const void *bytes, size_t size) {
    struct script *script = parser->script;
    if (script->size + size > parser->capacity) {
        parser->capacity = 2 * (script->size + size);
        unsigned char *grown = realloc(script->bytes, parser->capacity);
        if (!grown)
            abort();
        script->bytes = grown;
    }
    if (size)
        memcpy(script->bytes + script->size, bytes, size);
    script->size += size;
}

static void put_varint(struct parser *parser, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        put_bytes(parser, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    put_bytes(parser, &(uint8_t){(uint8_t)number}, 1);
}

static void put_integer(struct parser *parser, int field, int64_t number) {
    put_varint(parser, (uint64_t)field << 3);
    put_varint(parser, (uint64_t)number);
}

static void put_float(struct parser *parser, int field, float number) {
    put_varint(parser, (uint64_t)field << 3 | 5);
    put_bytes(parser, &number, sizeof number);
}

static void put_text(struct parser *parser, int field, td_text text) {
    put_varint(parser, (uint64_t)field << 3 | 2);
    put_varint(parser, text.length);
    put_bytes(parser, text.bytes, text.length);
}

/* Returns what end_message needs to fill in the length. */
static size_t start_message(struct parser *parser, int field) {
    put_varint(parser, (uint64_t)field << 3 | 2);
    put_bytes(parser, &(uint32_t){0}, LENGTH_BYTES);
    return parser->script->size;
}

static void end_message(struct parser *parser, size_t start) {
    size_t length = parser->script->size - start;
    for (size_t i = 0; i < LENGTH_BYTES; i++, length >>= 7)
        parser->script->bytes[start - LENGTH_BYTES + i] =
            (uint8_t)((length & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static void put_entry(struct parser *parser, int field, td_text key, td_text value) {
    size_t start = start_message(parser, field);
    put_text(parser, 1, key);
    put_text(parser, 2, value);
    end_message(parser, start);
}

static void put_opsets(struct parser *parser, int field) {
    for (int local = 0; local < 2; local++) {
        size_t start = start_message(parser, field);
        put_text(parser, 1, td_text_of(local ? "local" : ""));
        put_integer(parser, 2, local ? 1 : parser->opset);
        end_message(parser, start);
    }
}

static char peek(struct parser *parser) {
    parser->next += strspn(parser->next, " ");
    if (*parser->next == '#')
        parser->next += strcspn(parser->next, "\n");
    if (parser->failed)
        return '\0';
    return *parser->next;
}

static bool skip(struct parser *parser, char mark) {
    bool found = peek(parser) == mark;
    parser->next += found;
    return found;
}

static void expect(struct parser *parser, char mark) {
    if (!skip(parser, mark))
        parser->failed = true;
}

/* For `while (continues(parser, ']'))`. It skips commas and the ends of lines and statements. */
static bool continues(struct parser *parser, char end) {
    while (skip(parser, ',') || skip(parser, '\n') || skip(parser, ';')) {
    }
    if (!peek(parser)) {
        parser->failed |= end != '\0';
        return false;
    }
    return !skip(parser, end);
}

/* A name, a number, or a text in quotes. */
static td_text read_word(struct parser *parser) {
    bool quoted = skip(parser, '"');
    td_text word = {parser->next, strcspn(parser->next, quoted ? "\"" : " \n;,:=()[]{}#@\"")};
    parser->next += word.length;
    if (quoted)
        expect(parser, '"');
    parser->failed |= !quoted && !word.length;
    return td_text_is(word, "_") ? td_text_of("") : word;
}

static bool skip_word(struct parser *parser, const char *word) {
    struct parser ahead = *parser;
    if (!td_text_is(read_word(&ahead), word))
        return false;
    *parser = ahead;
    return true;
}

static int64_t read_integer(struct parser *parser) {
    return strtoll(read_word(parser).bytes, NULL, 10);
}

static bool is_integer(td_text word) {
    return word.length && strspn(word.bytes, "-0123456789") >= word.length;
}

static bool is_number(td_text word) {
    char *end;
    strtod(word.bytes, &end);
    return word.length && end == word.bytes + word.length;
}

void fill_with_pattern(td_tensor *tensor) {
    size_t size = td_dtype_size(tensor->dtype);
    char *data = tensor->data = calloc(td_tensor_bytes(tensor) + 1, 1);
    if (!data)
        abort();
    for (int64_t i = 0; i < td_tensor_count(tensor); i++) {
        int64_t number = (i * 7 + 3) % 11 - 4;
        if (tensor->dtype == TD_BOOL8)
            number &= 1;
        if (tensor->dtype == TD_UINT8 || tensor->dtype == TD_UINT16)
            number += 4;
        scalar_store(tensor->dtype, attribute_of_double((double)number), data + (size_t)i * size);
    }
}

static void read_shape(struct parser *parser, td_tensor *tensor, td_text names[TD_MAX_RANK]) {
    td_error error;
    *tensor = (td_tensor){TD_FLOAT32};
    parser->failed |= !td_dtype_parse(read_word(parser), &tensor->dtype, &error);
    for (expect(parser, '['); continues(parser, ']') && tensor->rank < TD_MAX_RANK;) {
        td_text word = read_word(parser);
        bool is_named = skip(parser, ':');
        names[tensor->rank] = is_named ? word : td_text_of("");
        tensor->shape[tensor->rank++] =
            is_named ? read_integer(parser) : strtoll(word.bytes, NULL, 10);
    }
    if (!td_tensor_check(tensor, &error) || td_tensor_count(tensor) > MAX_ELEMENTS) {
        parser->failed = true;
        *tensor = (td_tensor){TD_FLOAT32};
    }
}

static void read_elements(struct parser *parser, td_tensor *tensor) {
    fill_with_pattern(tensor);
    if (!skip(parser, '{'))
        return;
    int64_t count = 0;
    for (; continues(parser, '}') && count < td_tensor_count(tensor); count++) {
        const char *word = read_word(parser).bytes;
        char *element = (char *)tensor->data + (size_t)count * td_dtype_size(tensor->dtype);
        if (tensor->dtype == TD_INT64)
            memcpy(element, &(int64_t){strtoll(word, NULL, 10)}, sizeof(int64_t));
        else
            parser->failed |=
                !scalar_store(tensor->dtype, attribute_of_double(strtod(word, NULL)), element);
    }
    parser->failed |= count != td_tensor_count(tensor) || parser->next[-1] != '}';
}

static void put_shape(struct parser *parser, const td_tensor *tensor) {
    for (int i = 0; i < tensor->rank; i++)
        put_integer(parser, TENSOR_DIMS, tensor->shape[i]);
    put_integer(parser, TENSOR_TYPE, element_types[tensor->dtype]);
}

/* Each float is a field of its own, which protobuf allows in place of a packed list. */
static void put_typed_elements(struct parser *parser, const td_tensor *tensor) {
    size_t size = td_dtype_size(tensor->dtype);
    bool is_signed =
        tensor->dtype != TD_UINT8 && tensor->dtype != TD_UINT16 && tensor->dtype != TD_FLOAT16;
    for (int64_t i = 0; i < td_tensor_count(tensor); i++) {
        const char *element = (const char *)tensor->data + (size_t)i * size;
        int64_t number = is_signed && (element[size - 1] & 0x80) ? -1 : 0;
        memcpy(&number, element, size);
        if (tensor->dtype == TD_FLOAT32)
            put_float(parser, TENSOR_FLOATS, *(const float *)element);
        else if (tensor->dtype == TD_FLOAT64)
            put_text(parser, TENSOR_DOUBLES, (td_text){element, size});
        else
            put_integer(parser, tensor->dtype == TD_INT64 ? TENSOR_INT64S : TENSOR_INT32S, number);
    }
}

static void parse_tensor(struct parser *parser, int field, td_text name, bool typed) {
    td_tensor tensor;
    read_shape(parser, &tensor, (td_text[TD_MAX_RANK]){{0}});
    read_elements(parser, &tensor);
    size_t start = start_message(parser, field);
    put_text(parser, TENSOR_NAME, name);
    put_shape(parser, &tensor);
    if (typed)
        put_typed_elements(parser, &tensor);
    else
        put_text(parser, TENSOR_RAW, (td_text){tensor.data, td_tensor_bytes(&tensor)});
    end_message(parser, start);
    free(tensor.data);
}

static void parse_external(struct parser *parser) {
    td_tensor tensor;
    size_t start = start_message(parser, GRAPH_INITIALIZER);
    put_text(parser, TENSOR_NAME, read_word(parser));
    put_entry(parser, TENSOR_EXTERNAL, td_text_of("location"), read_word(parser));
    put_entry(parser, TENSOR_EXTERNAL, td_text_of("offset"), read_word(parser));
    put_integer(parser, TENSOR_LOCATION, 1);
    read_shape(parser, &tensor, (td_text[TD_MAX_RANK]){{0}});
    put_shape(parser, &tensor);
    end_message(parser, start);
}

static void put_type(struct parser *parser, const td_tensor *tensor, const td_text *names) {
    size_t type = start_message(parser, 2), tensor_type = start_message(parser, 1);
    put_integer(parser, 1, element_types[tensor->dtype]);
    size_t shape = start_message(parser, 2);
    for (int i = 0; i < tensor->rank; i++) {
        size_t axis = start_message(parser, 1);
        if (!names[i].length)
            put_integer(parser, 1, tensor->shape[i]);
        else if (!td_text_is(names[i], "?"))
            put_text(parser, 2, names[i]);
        end_message(parser, axis);
    }
    end_message(parser, shape);
    end_message(parser, tensor_type);
    end_message(parser, type);
}

static void parse_port(struct parser *parser, body_kind kind, bool is_input) {
    struct script *script = parser->script;
    if (kind == IN_FUNCTION) {
        put_text(parser, is_input ? FUNCTION_INPUT : FUNCTION_OUTPUT, read_word(parser));
        return;
    }
    size_t start = start_message(parser, is_input ? GRAPH_INPUT : GRAPH_OUTPUT);
    put_text(parser, 1, read_word(parser));
    td_tensor tensor = {0};
    if (isalpha((unsigned char)peek(parser))) {
        td_text names[TD_MAX_RANK];
        read_shape(parser, &tensor, names);
        read_elements(parser, &tensor);
        put_type(parser, &tensor, names);
    }
    end_message(parser, start);
    size_t *count = is_input ? &script->input_count : &script->output_count;
    if (kind == IN_MODEL && *count < MAX_SCRIPT_TENSORS)
        (is_input ? script->inputs : script->outputs)[(*count)++] = tensor;
    else
        free(tensor.data);
}

static void parse_body(struct parser *parser, body_kind kind);

static int parse_list(struct parser *parser) {
    int type = TYPE_INTS;
    while (continues(parser, ']')) {
        td_text word = read_word(parser);
        type = is_integer(word) ? TYPE_INTS : is_number(word) ? TYPE_FLOATS : TYPE_STRINGS;
        if (type == TYPE_STRINGS)
            put_text(parser, type + 1, word);
        else if (type == TYPE_INTS)
            put_integer(parser, type + 1, strtoll(word.bytes, NULL, 10));
        else
            put_float(parser, type + 1, strtof(word.bytes, NULL));
    }
    return type;
}

/* Returns its type. */
static int parse_value(struct parser *parser) {
    if (skip(parser, '['))
        return parse_list(parser);
    if (skip(parser, '{')) {
        size_t start = start_message(parser, TYPE_GRAPH + 1);
        parse_body(parser, IN_BRANCH);
        end_message(parser, start);
        return TYPE_GRAPH;
    }
    const char *before = parser->next;
    td_text word = read_word(parser);
    td_dtype dtype;
    if (*parser->next == '[') {
        parser->next = before;
        parse_tensor(parser, TYPE_TENSOR + 1, td_text_of(""), false);
        return TYPE_TENSOR;
    }
    bool is_dtype = td_dtype_parse(word, &dtype, &(td_error){0});
    int type = is_dtype || is_integer(word) ? TYPE_INT : is_number(word) ? TYPE_FLOAT : TYPE_STRING;
    if (type == TYPE_INT)
        put_integer(parser, type + 1,
                    is_dtype ? element_types[dtype] : strtoll(word.bytes, NULL, 10));
    else if (type == TYPE_FLOAT)
        put_float(parser, type + 1, strtof(word.bytes, NULL));
    else
        put_text(parser, type + 1, word);
    return type;
}

static void parse_attributes(struct parser *parser, int field) {
    while (isalpha((unsigned char)peek(parser))) {
        size_t start = start_message(parser, field);
        put_text(parser, ATTRIBUTE_NAME, read_word(parser));
        expect(parser, '=');
        if (skip(parser, '@'))
            put_text(parser, ATTRIBUTE_REFERENCE, read_word(parser));
        else
            put_integer(parser, ATTRIBUTE_TYPE, parse_value(parser));
        end_message(parser, start);
    }
}

/* What comes before the last dot is the domain. */
static void parse_callee(struct parser *parser, int domain_field, int name_field) {
    td_text name = read_word(parser);
    const char *dot = memrchr(name.bytes, '.', name.length);
    size_t length = dot ? (size_t)(dot - name.bytes) : 0, skipped = dot ? length + 1 : 0;
    put_text(parser, domain_field, (td_text){name.bytes, length});
    put_text(parser, name_field, (td_text){name.bytes + skipped, name.length - skipped});
}

static void parse_node(struct parser *parser, int field) {
    size_t start = start_message(parser, field);
    while (continues(parser, '='))
        put_text(parser, NODE_OUTPUT, read_word(parser));
    parse_callee(parser, NODE_DOMAIN, NODE_OP);
    for (expect(parser, '('); continues(parser, ')');)
        put_text(parser, NODE_INPUT, read_word(parser));
    parse_attributes(parser, NODE_ATTRIBUTE);
    end_message(parser, start);
}

static void parse_failure(struct parser *parser, bool at_load) {
    td_error *expected = &parser->script->expected;
    parser->failed |= !td_code_parse(read_word(parser), &expected->code);
    td_text part = read_word(parser);
    snprintf(expected->message, sizeof expected->message, "%.*s", (int)part.length, part.bytes);
    parser->script->load_fails = at_load;
}

static void parse_body(struct parser *parser, body_kind kind) {
    parser->failed |= ++parser->depth > MAX_DEPTH;
    if (kind != IN_FUNCTION)
        put_text(parser, GRAPH_NAME, td_text_of("script"));
    while (continues(parser, kind == IN_MODEL ? '\0' : '}')) {
        if (skip_word(parser, "input"))
            parse_port(parser, kind, true);
        else if (skip_word(parser, "output"))
            parse_port(parser, kind, false);
        else if (skip_word(parser, "const"))
            parse_tensor(parser, GRAPH_INITIALIZER, read_word(parser), false);
        else if (skip_word(parser, "typed"))
            parse_tensor(parser, GRAPH_INITIALIZER, read_word(parser), true);
        else if (skip_word(parser, "external"))
            parse_external(parser);
        else if (skip_word(parser, "load_fails"))
            parse_failure(parser, true);
        else if (skip_word(parser, "call_fails"))
            parse_failure(parser, false);
        else
            parse_node(parser, kind == IN_FUNCTION ? FUNCTION_NODE : GRAPH_NODE);
    }
    parser->depth--;
}

static void parse_function(struct parser *parser) {
    size_t start = start_message(parser, MODEL_FUNCTION);
    parse_callee(parser, FUNCTION_DOMAIN, FUNCTION_NAME);
    parse_attributes(parser, FUNCTION_DEFAULT);
    put_opsets(parser, FUNCTION_OPSET);
    expect(parser, '{');
    parse_body(parser, IN_FUNCTION);
    end_message(parser, start);
}

bool script_parse(const char *text, struct script *script) {
    *script = (struct script){0};
    struct parser parser = {text, script, .opset = 17};
    put_integer(&parser, MODEL_VERSION, 10);
    while (continues(&parser, '\0')) {
        if (skip_word(&parser, "opset")) {
            parser.opset = read_integer(&parser);
        } else if (skip_word(&parser, "function")) {
            parse_function(&parser);
        } else if (skip_word(&parser, "metadata")) {
            td_text key = read_word(&parser);
            put_entry(&parser, MODEL_METADATA, key, read_word(&parser));
        } else {
            break;
        }
    }
    put_opsets(&parser, MODEL_OPSET);
    size_t start = start_message(&parser, MODEL_GRAPH);
    parse_body(&parser, IN_MODEL);
    end_message(&parser, start);
    return !parser.failed;
}

void script_free(struct script *script) {
    for (size_t i = 0; i < MAX_SCRIPT_TENSORS; i++) {
        free(script->inputs[i].data);
        free(script->outputs[i].data);
    }
    free(script->bytes);
}

void for_each_script(const char *name, void (*visit)(const char *text)) {
    char path[4096], *text = NULL;
    snprintf(path, sizeof path, "%s/tests/onnx/cases/%s.txt", PROJECT_FOLDER, name);
    FILE *file = fopen(path, "r");
    if (!file || getdelim(&text, &(size_t){0}, '\0', file) < 0) {
        perror(path);
        abort();
    }
    fclose(file);
    for (char *start = text, *end; start; start = end ? end + 2 : NULL) {
        if ((end = strstr(start, "\n\n")))
            *end = '\0';
        visit(start);
    }
    free(text);
}
