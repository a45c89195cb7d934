#include "client/tools/signature.h"

#include <string.h>

#define TENSOR_NAME \
    { "name", "text", "it outlives this command only if it starts with public/", true }

enum { MAX_OWN_PARAMETERS = 6 };

static const struct {
    const char *name, *summary;
    method_kind kind;
    struct parameter parameters[MAX_OWN_PARAMETERS];
} protocol_methods[] = {
    {"infer",
     "Runs a loaded model. Give each of its inputs as INPUT=TENSOR.",
     METHOD_OPERATOR,
     {{"model", "model", "the name that it was loaded under", true},
      {"outputs", "names", "the outputs to compute, with commas; default all"}}},
    {"load",
     "Loads an ONNX file, with the external data beside it.",
     METHOD_LOAD,
     {{"name", "model", "the name that every client knows it by", true},
      {"model", "file", "the ONNX file", true},
      {"max_batch", "integer", "the most samples to merge from waiting requests; default 1"},
      {"precision", "integer", "the fewest bits of a product's operands: 32, 16 or 8; default 32"},
      {"replace", "bool", "whether to replace a model of that name; default true"},
      {"evictable", "bool", "whether the daemon may unload it when idle; default false"}}},
    {"unload", "Removes a model.", METHOD_OTHER, {{"name", "model", "the model", true}}},
    {"models", "Lists the models, with their inputs and outputs.", METHOD_OTHER},
    {"put",
     "Stores a tensor in the daemon.",
     METHOD_OTHER,
     {TENSOR_NAME, {"tensor", "tensor", "the value", true}}},
    {"get", "Fetches a stored tensor.", METHOD_FETCH, {TENSOR_NAME}},
    {"drop", "Removes a stored tensor.", METHOD_OTHER, {TENSOR_NAME}},
    {"list", "Lists the stored tensors.", METHOD_OTHER},
    {"ops", "Lists the operators.", METHOD_OTHER},
    {"info", "Shows the daemon's version, threads and limits.", METHOD_OTHER},
    {"stats", "Shows the daemon's counters.", METHOD_OTHER},
    {"stop", "Drains your own daemon, and waits until its work is done.", METHOD_OTHER},
    {"ping", "Checks that the daemon answers.", METHOD_OTHER},
};

static const td_value *member_or_null(const td_value *map, const char *key) {
    const td_value *member = td_member(map, key);
    return member->type == TD_NIL ? NULL : member;
}

static bool fetch(td_client *client, const char *method, const td_reply **reply, td_error *error) {
    if (!*reply)
        *reply = td_query(client, method, NULL, error);
    return *reply != NULL;
}

/* Checks the daemon's lists for an operator or a model, and notes the results. */
static bool check_lists(struct signature *signature, const char *name, const td_value *parameters,
                        const td_value *results, td_error *error) {
    if (parameters->type != TD_LIST || (results && (results->type != TD_LIST || !results->count)))
        return td_fail(error, TD_PROTOCOL, "the daemon's description of %s makes no sense", name);
    signature->results = results;
    return parameters->count <= MAX_PARAMETERS - signature->count ||
           td_fail(error, TD_TOO_LARGE, "%s has %zu inputs, and a command line takes %zu", name,
                   parameters->count, MAX_PARAMETERS - signature->count);
}

static bool describe_operator(struct catalog *catalog, const char *name,
                              struct signature *signature, td_error *error) {
    if (!fetch(catalog->client, "ops", &catalog->ops, error))
        return false;
    const td_value *entry = member_or_null(&catalog->ops->value, name);
    if (!entry)
        return td_fail(error, TD_UNKNOWN_METHOD,
                       "no operator is named %s; `tensorctl ops` lists them",
                       td_quote(td_text_of(name)).string);
    *signature = (struct signature){entry->key, td_member(entry, "summary")->text, METHOD_OPERATOR};
    const td_value *args = td_member(entry, "args");
    if (!check_lists(signature, name, args, member_or_null(entry, "results"), error))
        return false;
    for (const td_value *arg = args->items; arg < args->items + args->count; arg++) {
        signature->parameters[signature->count++] = (struct parameter){
            .name = td_member(arg, "name")->text,
            .type = td_member(arg, "type")->text,
            .summary = td_member(arg, "summary")->text,
            .required = td_member(arg, "required")->integer,
            .broadcasts = td_member(arg, "broadcasts")->integer,
            .fallback = member_or_null(arg, "default"),
            .choices = member_or_null(arg, "choices"),
        };
    }
    return true;
}

static bool add_model(struct catalog *catalog, const char *name, struct signature *signature,
                      td_error *error) {
    if (!fetch(catalog->client, "models", &catalog->models, error))
        return false;
    const td_value *model = member_or_null(&catalog->models->value, name);
    if (!model)
        return td_fail(error, TD_NOT_FOUND, "no model is named %s; `tensorctl models` lists them",
                       td_quote(td_text_of(name)).string);
    const td_value *inputs = td_member(model, "inputs");
    if (!check_lists(signature, name, inputs, td_member(model, "outputs"), error))
        return false;
    for (const td_value *input = inputs->items; input < inputs->items + inputs->count; input++) {
        signature->parameters[signature->count++] =
            (struct parameter){td_member(input, "name")->text, "tensor", "an input of the model",
                               true, .model_input = input};
    }
    return true;
}

static bool find_protocol_method(const char *name, struct signature *signature) {
    for (size_t i = 0; i < sizeof protocol_methods / sizeof *protocol_methods; i++) {
        if (strcmp(name, protocol_methods[i].name) != 0)
            continue;
        *signature = (struct signature){protocol_methods[i].name, protocol_methods[i].summary,
                                        protocol_methods[i].kind};
        memcpy(signature->parameters, protocol_methods[i].parameters,
               sizeof protocol_methods[i].parameters);
        while (signature->parameters[signature->count].name)
            signature->count++;
        return true;
    }
    return false;
}

bool signature_find(struct catalog *catalog, char *const *words, size_t count,
                    struct signature *signature, td_error *error) {
    if (!find_protocol_method(words[0], signature))
        return describe_operator(catalog, words[0], signature, error);
    for (size_t i = 1; i < count && signature->kind == METHOD_OPERATOR; i++) {
        if (strncmp(words[i], MODEL_KEY, strlen(MODEL_KEY)) == 0)
            return add_model(catalog, words[i] + strlen(MODEL_KEY), signature, error);
    }
    return true;
}

/* An operator lists its results' names, and a model describes each in a map. */
const char *signature_result_name(const struct signature *signature, size_t index) {
    const td_value *result = &signature->results->items[index];
    return result->type == TD_MAP ? td_member(result, "name")->text : result->text;
}
