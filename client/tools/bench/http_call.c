#include "client/tools/bench/http_call.h"

#include "client/tools/argument.h"
#include "client/tools/elements.h"
#include "client/tools/format.h"
#include "client/tools/input.h"
#include "proto/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_tree.h>

struct http_call {
    const char *path, *outputs;
    struct input *inputs;
    size_t input_count;
};

static const char *path_of(const char *model) {
    const char *path = "/v2/models/";
    for (const unsigned char *next = (const unsigned char *)model; *next; next++)
        path = arena_print(isalnum(*next) ? "%s%c" : "%s%%%02X", path, *next);
    return path;
}

static bool read_words(struct http_call *call, const struct mix_entry *entry, td_error *error) {
    bool is_valid = strcmp(entry->words[0], "infer") == 0;
    call->inputs = arena_allocate(entry->word_count, sizeof *call->inputs);
    for (size_t i = 1; is_valid && i < entry->word_count; i++) {
        const char *word = entry->words[i], *equals = strchr(word, '=');
        if (!(is_valid = equals && equals[1] && equals[1] != '@'))
            break;
        const char *key = arena_print("%.*s", (int)(equals - word), word);
        if (!call->path && strcmp(key, "model") == 0)
            call->path = path_of(equals + 1);
        else if (!call->outputs && strcmp(key, "outputs") == 0)
            call->outputs = equals + 1;
        else
            call->inputs[call->input_count++] = (struct input){equals + 1, key};
    }
    return (is_valid && call->path) ||
           td_fail(error, TD_INVALID_ARGUMENT,
                   "over HTTP, a call is infer model=NAME INPUT=TENSOR..., with no stored tensor");
}

static const char *text_at(yajl_val object, const char *key) {
    yajl_val found = yajl_tree_get(object, (const char *[]){key, NULL}, yajl_t_string);
    return found ? found->u.string : "";
}

/* A random tensor gets the datatype of its input. The server refuses a name that it lacks. */
static bool find_datatypes(struct http_call *call, const struct http_target *target,
                           td_error *error) {
    td_text metadata;
    if (!http_ask(target,
                  td_text_of(arena_print("GET %s HTTP/1.1\r\n%s\r\n", call->path, target->headers)),
                  &metadata, error))
        return false;
    yajl_val root = yajl_tree_parse(metadata.bytes, NULL, 0);
    yajl_val ports =
        root ? yajl_tree_get(root, (const char *[]){"inputs", NULL}, yajl_t_array) : NULL;
    bool works = ports || td_fail(error, TD_PROTOCOL, "the model's metadata has no inputs");
    for (size_t i = 0; works && i < ports->u.array.len; i++) {
        yajl_val port = ports->u.array.values[i];
        for (size_t k = 0; works && k < call->input_count; k++) {
            if (strcmp(text_at(port, "name"), call->inputs[k].name) == 0)
                works = td_datatype_parse(td_text_of(text_at(port, "datatype")),
                                          &call->inputs[k].random_dtype, error);
        }
    }
    yajl_tree_free(root);
    return works;
}

/* The protocol has no views, so those are gathered. */
static bool load_dense(struct input *input, uint64_t seed, struct file_cache *cache,
                       td_error *error) {
    if (!input_load(input, seed, cache, error))
        return false;
    td_tensor dense = input->tensor;
    if (input->is_view) {
        dense.data = arena_allocate(td_tensor_bytes(&dense), 1);
        elements_gather(&dense, input->tensor.data, input->strides);
    }
    input->tensor = dense;
    return true;
}

static void print_input(const struct input *input, bool as_json, FILE *stream) {
    const td_tensor *tensor = &input->tensor;
    fprintf(stream, "{\"name\":%s,\"datatype\":\"%s\",\"shape\":%s,", format_json(input->name),
            td_datatype_name(tensor->dtype), td_shape_phrase(tensor).string);
    if (!as_json) {
        fprintf(stream, "\"parameters\":{\"binary_data_size\":%zu}}", td_tensor_bytes(tensor));
        return;
    }
    fputs("\"data\":[", stream);
    for (size_t at = 0; at < td_tensor_bytes(tensor); at += td_dtype_size(tensor->dtype)) {
        char text[32];
        *td_write_element(text, tensor->dtype, (const char *)tensor->data + at) = '\0';
        fprintf(stream, "%s%s", at ? "," : "", text);
    }
    fputs("]}", stream);
}

/* Returns the length of the JSON. */
static size_t print_body(const struct http_call *call, bool as_json, FILE *stream) {
    string_list outputs = call->outputs ? string_list_of(call->outputs, true) : (string_list){0};
    fputs("{\"inputs\":[", stream);
    for (size_t i = 0; i < call->input_count; i++) {
        fputs(i ? "," : "", stream);
        print_input(&call->inputs[i], as_json, stream);
    }
    fputs("],\"outputs\":[", stream);
    for (size_t i = 0; i < outputs.count; i++)
        fprintf(stream, "%s{\"name\":%s}", i ? "," : "", format_json(outputs.items[i]));
    fputs(as_json ? "]}" : "],\"parameters\":{\"binary_data_output\":true}}", stream);
    size_t json_length = (size_t)ftell(stream);
    for (size_t i = 0; !as_json && i < call->input_count; i++)
        fwrite(call->inputs[i].tensor.data, 1, td_tensor_bytes(&call->inputs[i].tensor), stream);
    return json_length;
}

static bool assemble(const struct http_call *call, const struct http_target *target, bool as_json,
                     td_text *request, td_error *error) {
    char *body = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&body, &length);
    size_t json_length = stream ? print_body(call, as_json, stream) : 0;
    bool is_whole = stream && !ferror(stream);
    if (stream && fclose(stream) == 0 && is_whole) {
        const char *head =
            arena_print("POST %s/infer HTTP/1.1\r\n%sContent-Length: %zu\r\n%s\r\n\r\n", call->path,
                        target->headers, length,
                        as_json ? "Content-Type: application/json"
                                : arena_print("Inference-Header-Content-Length: %zu", json_length));
        char *bytes = arena_allocate(strlen(head) + length, 1);
        memcpy(stpcpy(bytes, head), body, length);
        *request = (td_text){bytes, strlen(head) + length};
    }
    free(body);
    return request->bytes || td_fail(error, TD_NO_MEMORY, "no memory for the request");
}

bool http_call_make(const struct http_target *target, const struct mix_entry *entry, bool as_json,
                    td_text *request, td_error *error) {
    struct http_call call = {0};
    struct file_cache cache = {0};
    *request = (td_text){0};
    bool works = read_words(&call, entry, error) && find_datatypes(&call, target, error);
    for (size_t i = 0; works && i < call.input_count; i++)
        works = load_dense(&call.inputs[i], i + 1, &cache, error);
    works = works && assemble(&call, target, as_json, request, error);
    for (size_t i = 0; i < call.input_count; i++)
        free(call.inputs[i].storage.data);
    free(cache.file.bytes);
    return works;
}
