#include "client/tools/call.h"

#include <stdlib.h>
#include <string.h>

#define invalid(error, ...) td_fail(error, TD_INVALID_ARGUMENT, __VA_ARGS__)

struct step {
    struct step *previous;
    const char *op;
    td_arg *args;
    size_t arg_count;
    string_list results, as, store;
    bool is_random; /* it computes on random tensors alone */
};

/* A step's words, sorted by parameter. A tensor has one value, and a list of tensors several. */
struct parser {
    struct rpc_call *call;
    struct step *step;
    size_t index; /* of the step */
    struct signature signature;
    string_list values[MAX_PARAMETERS];
};

static bool has_type(const struct parameter *parameter, const char *type) {
    return strcmp(parameter->type, type) == 0;
}

static bool is_tensor(const struct parameter *parameter) {
    return has_type(parameter, "tensor") || has_type(parameter, "tensors");
}

/* ---- From words to values ---- */

static bool unknown_key(const struct signature *signature, td_text key, td_error *error) {
    td_phrase names = {""};
    for (size_t i = 0; i < signature->count; i++)
        td_list_append(&names, signature->parameters[i].name);
    return invalid(error, "no argument is named %s; it takes %s", td_quote(key).string,
                   signature->count ? names.string : "none");
}

/* A model's input may be named `model`, so a key goes to the first such parameter that is free. */
static bool sort_word(struct parser *parser, const char *word, td_error *error) {
    const struct signature *signature = &parser->signature;
    const char *equals = strchr(word, '=');
    if (!equals)
        return invalid(error, "expected KEY=VALUE or `then`, got %s",
                       td_quote(td_text_of(word)).string);
    td_text key = {word, (size_t)(equals - word)};
    string_list *values = NULL;
    bool split = signature->results && signature->results->count > 1;
    for (size_t i = 0; i < signature->count && (!values || values->count); i++) {
        const struct parameter *parameter = &signature->parameters[i];
        if (td_text_is(key, parameter->name)) {
            values = &parser->values[i];
            split = has_type(parameter, "tensors") || has_type(parameter, "names");
        }
    }
    if (!values && signature->kind == METHOD_OPERATOR)
        values = td_text_is(key, "as")      ? &parser->step->as
                 : td_text_is(key, "store") ? &parser->step->store
                                            : NULL;
    if (!values)
        return unknown_key(signature, key, error);
    if (values->count)
        return invalid(error, "%.*s is given twice", (int)key.length, key.bytes);
    *values = string_list_of(equals + 1, split);
    return true;
}

/* Gives the first `count` results of a step names that no user would choose. */
static void name_results(struct step *step, size_t index, size_t count) {
    step->as = (string_list){arena_allocate(count, sizeof(char *)), count};
    for (size_t i = 0; i < count; i++)
        step->as.items[i] = arena_print("step %zu.%zu", index, i);
}

/* Puts the previous step's first result in front of the values. */
static void take_previous(struct parser *parser, string_list *values) {
    struct step *previous = parser->step->previous;
    if (!previous->as.count)
        name_results(previous, parser->index - 1, 1);
    const char **items = arena_allocate(values->count + 1, sizeof *items);
    items[0] = arena_print("@%s", previous->as.items[0]);
    for (size_t i = 0; i < values->count; i++)
        items[i + 1] = values->items[i];
    *values = (string_list){items, values->count + 1};
}

/* The previous result stands for the first tensor that the step needs and was not given. A list of
 * tensors stands in place of an operator's single ones, which it needs otherwise. A previous result
 * without a name leads the list. */
static bool fill_gaps(struct parser *parser, td_error *error) {
    const struct signature *signature = &parser->signature;
    const struct step *previous = parser->step->previous;
    bool is_unnamed = previous && !previous->as.count && !previous->store.count;
    string_list *list = NULL;
    for (size_t i = 0; i < signature->count; i++) {
        if (has_type(&signature->parameters[i], "tensors"))
            list = &parser->values[i];
    }
    for (size_t i = 0; i < signature->count; i++) {
        const struct parameter *parameter = &signature->parameters[i];
        bool is_needed = list && has_type(parameter, "tensor") ? !list->count : parameter->required;
        if (parser->values[i].count || !is_needed)
            continue;
        if (!previous || !is_tensor(parameter))
            return invalid(error, "%s= is missing: %s", parameter->name, parameter->summary);
        take_previous(parser, &parser->values[i]);
        previous = NULL;
    }
    if (!previous || !is_unnamed)
        return true;
    if (!list || !list->count)
        return invalid(error, "no tensor argument is left for the result before `then`");
    take_previous(parser, list);
    return true;
}

/* ---- From values to arguments ---- */

static bool is_number(const char *value) {
    td_arg ignored;
    return !strchr(value, 'x') && argument_parse_number("", value, &ignored) && !file_exists(value);
}

static bool is_random(const struct step *step, const char *value) {
    if (*value != '@')
        return input_is_random(value);
    while ((step = step->previous)) {
        for (size_t i = 0; i < step->as.count; i++) {
            if (strcmp(step->as.items[i], value + 1) == 0)
                return step->is_random;
        }
    }
    return false;
}

static bool computes_on_random_alone(const struct parser *parser) {
    bool has_random = false;
    for (size_t i = 0; i < parser->signature.count; i++) {
        string_list values = parser->values[i];
        for (size_t j = 0; is_tensor(&parser->signature.parameters[i]) && j < values.count; j++) {
            if (is_random(parser->step, values.items[j]))
                has_random = true;
            else if (!is_number(values.items[j]))
                return false;
        }
    }
    return has_random;
}

/* A whole number is also the shape of a random vector, and means that among random tensors. */
static bool parse_tensor(struct parser *parser, const struct parameter *parameter,
                         const char *value, td_arg *arg, td_error *error) {
    struct rpc_call *call = parser->call;
    if (value[*value == '@'] == '\0')
        return invalid(error, "%s: expected a file, a shape such as 8x64, or @NAME, got %s",
                       parameter->name, td_quote(td_text_of(value)).string);
    if (*value == '@') {
        *arg = td_named_arg(parameter->name, value + 1);
        return true;
    }
    if (parameter->broadcasts && is_number(value) &&
        !(parser->step->is_random && input_is_random(value)))
        return argument_parse_number(parameter->name, value, arg);
    struct call_input *entry = arena_allocate(1, sizeof *entry);
    *entry = (struct call_input){{value, parameter->name}, arg};
    *call->inputs_end = entry;
    call->inputs_end = &entry->next;
    *arg = input_arg(&entry->input);
    return !parameter->model_input ||
           td_dtype_parse(td_text_of(td_member(parameter->model_input, "dtype")->text),
                          &entry->input.random_dtype, error);
}

static bool parse_values(struct parser *parser, const struct parameter *parameter,
                         string_list values, td_arg *arg, td_error *error) {
    if (has_type(parameter, "tensor"))
        return parse_tensor(parser, parameter, values.items[0], arg, error);
    if (!is_tensor(parameter) && !has_type(parameter, "names"))
        return argument_parse(parameter, values.items[0], arg, error);
    td_arg *items = arena_allocate(values.count + 1, sizeof *items);
    *arg = td_list_arg(parameter->name, items);
    for (size_t i = 0; i < values.count; i++) {
        if (!is_tensor(parameter))
            items[i] = td_text_arg(NULL, values.items[i]);
        else if (!parse_tensor(parser, parameter, values.items[i], &items[i], error))
            return false;
    }
    return true;
}

/* The results are those that `outputs` names, or else all that the signature does. */
static string_list list_results(const struct parser *parser) {
    const struct signature *signature = &parser->signature;
    for (size_t i = 0; i < signature->count; i++) {
        if (has_type(&signature->parameters[i], "names") && parser->values[i].count)
            return parser->values[i];
    }
    string_list results = {.count = signature->results ? signature->results->count : 0};
    results.items = arena_allocate(results.count, sizeof *results.items);
    for (size_t i = 0; i < results.count; i++)
        results.items[i] = signature_result_name(signature, i);
    return results;
}

static bool make_args(struct parser *parser, td_error *error) {
    const struct signature *signature = &parser->signature;
    struct rpc_call *call = parser->call;
    struct step *step = parser->step;
    step->is_random = computes_on_random_alone(parser);
    step->results = list_results(parser);
    size_t names = step->results.count + step->as.count + step->store.count + 1;
    step->args = arena_allocate(signature->count + names + MAX_CALL_OPTIONS + 2, sizeof(td_arg));
    td_arg *inputs = arena_allocate(signature->count + 1, sizeof *inputs);
    if (strcmp(step->op, "infer") == 0)
        step->args[step->arg_count++] = td_map_arg("inputs", inputs);
    size_t first = 0;
    if (signature->kind == METHOD_LOAD) {
        call->model_name = parser->values[first++].items[0];
        call->model_path = parser->values[first++].items[0];
    }
    for (size_t i = first; i < signature->count; i++) {
        const struct parameter *parameter = &signature->parameters[i];
        if (parser->values[i].count &&
            !parse_values(parser, parameter, parser->values[i],
                          parameter->model_input ? inputs++ : &step->args[step->arg_count++],
                          error))
            return false;
    }
    return true;
}

/* ---- From steps to a request ---- */

static void note_private_name(struct parser *parser) {
    bool is_put = strcmp(parser->step->op, "put") == 0;
    string_list names = is_put ? parser->values[0] : parser->step->store;
    for (size_t i = 0; i < names.count; i++) {
        if (!td_name_is_public(td_text_of(names.items[i])))
            parser->call->private_name = names.items[i];
    }
}

static bool parse_step(struct parser *parser, struct catalog *catalog, char *const *words,
                       size_t count, bool is_alone, td_error *error) {
    struct signature *signature = &parser->signature;
    if (count == 0)
        return invalid(error, "expected an operator%s", parser->index ? " after `then`" : "");
    if (!signature_find(catalog, words, count, signature, error))
        return false;
    if (!is_alone && signature->kind != METHOD_OPERATOR)
        return invalid(error,
                       "`then` joins operators, and %s is none; @NAME reads a stored tensor, "
                       "and store=NAME stores a step's result",
                       signature->name);
    parser->step->op = signature->name;
    parser->call->kind = signature->kind;
    bool parsed = true;
    for (size_t i = 1; parsed && i < count; i++)
        parsed = sort_word(parser, words[i], error);
    note_private_name(parser);
    return (parsed && fill_gaps(parser, error) && make_args(parser, error)) ||
           td_blame(signature->name, error);
}

static void add_names(td_arg *args, size_t *count, td_arg (*option)(const char *),
                      string_list names) {
    for (size_t i = 0; i < names.count; i++)
        args[(*count)++] = option(names.items[i]);
}

static void assemble_run(struct rpc_call *call, struct step *steps, size_t count) {
    struct step *last = &steps[count - 1];
    call->method = "run";
    call->args = arena_allocate(count + last->results.count + MAX_CALL_OPTIONS + 2, sizeof(td_arg));
    call->gives_map = call->gives_elements && last->results.count > 1;
    if (call->gives_map) {
        name_results(last, count - 1, last->results.count);
        add_names(call->args, &call->arg_count, td_output, last->as);
    }
    for (struct step *step = steps; step <= last; step++) {
        add_names(step->args, &step->arg_count, td_as, step->as);
        if (step != last || step->store.count > 1)
            add_names(step->args, &step->arg_count, td_store, step->store);
        call->args[call->arg_count++] = td_step(step->op, step->args);
    }
}

/* The last step's `store` is the request's option, so that its elements do not come back. Named
 * results can be stored only by a step of `run`. */
static void assemble(struct rpc_call *call, struct step *steps, size_t count) {
    struct step *last = &steps[count - 1];
    call->results = last->results;
    call->gives_elements =
        (call->kind == METHOD_OPERATOR || call->kind == METHOD_FETCH) && !last->store.count;
    if (count > 1 || (last->results.count && last->store.count)) {
        assemble_run(call, steps, count);
    } else {
        call->method = last->op;
        call->args = last->args;
        call->arg_count = last->arg_count;
        call->gives_map = last->results.count > 0;
    }
    if (last->store.count == 1)
        add_names(call->args, &call->arg_count, td_store, last->store);
}

static bool is_then(const char *word) {
    return strcmp(word, "then") == 0;
}

bool call_parse(struct rpc_call *call, struct catalog *catalog, char *const *words, size_t count,
                td_error *error) {
    *call = (struct rpc_call){.inputs_end = &call->inputs};
    size_t step_count = 1;
    for (size_t i = 0; i < count; i++)
        step_count += is_then(words[i]);
    struct step *steps = arena_allocate(step_count, sizeof *steps);
    for (size_t index = 0, first = 0; index < step_count; index++) {
        size_t end = first;
        while (end < count && !is_then(words[end]))
            end++;
        steps[index].previous = index ? &steps[index - 1] : NULL;
        struct parser parser = {call, &steps[index], index};
        if (!parse_step(&parser, catalog, words + first, end - first, step_count == 1, error))
            return false;
        first = end + 1;
    }
    assemble(call, steps, step_count);
    return true;
}

bool call_load(struct rpc_call *call, td_error *error) {
    struct file_cache cache = {0};
    uint64_t seed = 0;
    struct call_input *entry = call->inputs;
    for (; entry && input_load(&entry->input, ++seed, &cache, error); entry = entry->next)
        *entry->arg = input_arg(&entry->input);
    free(cache.file.bytes);
    return !entry;
}

bool call_share(struct rpc_call *call, const struct rpc_call *loaded, td_client *client,
                td_error *error) {
    const struct call_input *original = loaded->inputs;
    for (struct call_input *entry = call->inputs; entry && original;
         entry = entry->next, original = original->next) {
        if (!input_share(&entry->input, &original->input, client, error))
            return false;
        *entry->arg = input_arg(&entry->input);
    }
    return true;
}

size_t call_input_bytes(const struct rpc_call *call) {
    size_t bytes = 0;
    for (const struct call_input *entry = call->inputs; entry; entry = entry->next)
        bytes += td_tensor_bytes(&entry->input.tensor);
    return bytes;
}

const td_arg *call_args(struct rpc_call *call, const td_arg options[MAX_CALL_OPTIONS]) {
    td_arg *end = call->args + call->arg_count;
    for (size_t i = 0; call->kind != METHOD_OTHER && i < MAX_CALL_OPTIONS; i++) {
        if (options[i].kind)
            *end++ = options[i];
    }
    *end = (td_arg){0};
    return call->args;
}
