#include "client/tools/call.h"

#include "client/tools/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define wrong(error, ...) td_fail(error, TD_INVALID_ARGUMENT, __VA_ARGS__)

struct step {
    const char *op;
    method_kind kind;
    td_arg args[MAX_PARAMETERS + 3]; /* then `as`, `store` and the end */
    size_t count;
    const char *as, *store;
    char own_name[sizeof "step 18446744073709551615"];
};

static bool is_then(const char *word) {
    return strcmp(word, "then") == 0;
}

static bool unknown_key(const struct signature *method, td_text key, td_error *error) {
    td_phrase names = {""};
    for (size_t i = 0; i < method->count; i++)
        td_list_append(&names, method->parameters[i].name);
    return wrong(error, "no argument is named %s; it takes %s", td_quote(key).string,
                 method->count ? names.string : "none");
}

static bool parse_word(struct step *step, const struct signature *method, const char *word,
                       bool *given, struct argument *storage, td_error *error) {
    const char *equals = strchr(word, '=');
    if (!equals)
        return wrong(error, "expected KEY=VALUE or `then`, got %s",
                     td_quote(td_text_of(word)).string);
    td_text key = {word, (size_t)(equals - word)};
    const struct parameter *wanted = signature_parameter(method, key);
    if (wanted) {
        if (given[wanted - method->parameters])
            return wrong(error, "%s is given twice", wanted->name);
        given[wanted - method->parameters] = true;
        return argument_parse(storage, wanted, equals + 1, &step->args[step->count++], error);
    }
    const char **name = td_text_is(key, "as")      ? &step->as
                        : td_text_is(key, "store") ? &step->store
                                                   : NULL;
    if (!name || method->kind != METHOD_OPERATOR)
        return unknown_key(method, key, error);
    if (*name)
        return wrong(error, "%s is given twice", td_quote(key).string);
    *name = equals + 1;
    return true;
}

/* The previous result stands for the first tensor that the step needs and was not given. */
static bool fill_gaps(struct step *step, struct step *previous, const struct signature *method,
                      const bool *given, td_error *error) {
    for (size_t i = 0; i < method->count; i++) {
        const struct parameter *wanted = &method->parameters[i];
        if (given[i] || !wanted->required)
            continue;
        if (!previous || strcmp(wanted->type, "tensor") != 0)
            return wrong(error, "%s= is missing: %s", wanted->name, wanted->summary);
        previous->as = previous->as ?: previous->own_name;
        step->args[step->count++] = td_named_arg(wanted->name, previous->as);
        previous = NULL;
    }
    if (previous && !previous->as && !previous->store)
        return wrong(error, "no tensor argument is left for the result before `then`");
    return true;
}

static bool parse_step(struct call *parsed, size_t index, const td_value *ops, char *const *words,
                       size_t first, size_t end, td_error *error) {
    struct signature method;
    if (first == end)
        return wrong(error, "expected an operator%s", index ? " after `then`" : "");
    if (!signature_find(ops, words[first], &method, error))
        return false;
    if (parsed->step_count > 1 && method.kind != METHOD_OPERATOR)
        return wrong(error,
                     "`then` joins operators, and %s is none; @NAME reads a stored tensor, "
                     "and store=NAME stores a step's result",
                     method.name);
    struct step *step = &parsed->steps[index];
    step->op = method.name;
    step->kind = method.kind;
    snprintf(step->own_name, sizeof step->own_name, "step %zu", index);
    bool given[MAX_PARAMETERS] = {0}, fine = true;
    for (size_t i = first + 1; fine && i < end; i++)
        fine = parse_word(step, &method, words[i], given, &parsed->arguments[i], error);
    if (fine && fill_gaps(step, index ? step - 1 : NULL, &method, given, error))
        return true;
    td_error_prefix(error, "%s: ", method.name);
    return false;
}

/* The last step's `store` is the request's option, so that its elements do not come back. */
static void assemble(struct call *parsed) {
    struct step *last = &parsed->steps[parsed->step_count - 1];
    if (parsed->step_count == 1) {
        parsed->method = last->op;
        parsed->arg_count = last->count;
        memcpy(parsed->args, last->args, last->count * sizeof *last->args);
    } else {
        parsed->method = "run";
        for (struct step *step = parsed->steps; step <= last; step++) {
            if (step->as)
                step->args[step->count++] = td_as(step->as);
            if (step->store && step != last)
                step->args[step->count++] = td_store(step->store);
            parsed->args[parsed->arg_count++] = td_step(step->op, step->args);
        }
    }
    if (last->store)
        parsed->args[parsed->arg_count++] = td_store(last->store);
    parsed->takes_options = last->kind != METHOD_OTHER;
    parsed->gives_elements = parsed->takes_options && !last->store;
}

bool call_parse(struct call *parsed, const td_value *ops, char *const *words, size_t count,
                td_error *error) {
    *parsed = (struct call){.step_count = 1};
    for (size_t i = 0; i < count; i++)
        parsed->step_count += is_then(words[i]);
    parsed->steps = calloc(parsed->step_count, sizeof *parsed->steps);
    parsed->arguments = calloc(count + 1, sizeof *parsed->arguments);
    parsed->args = calloc(count + MAX_CALL_OPTIONS + 1, sizeof *parsed->args);
    if (!parsed->steps || !parsed->arguments || !parsed->args)
        return td_fail(error, TD_NO_MEMORY, "no memory for the call");
    parsed->word_count = count;

    for (size_t index = 0, first = 0; index < parsed->step_count; index++) {
        size_t end = first;
        while (end < count && !is_then(words[end]))
            end++;
        if (!parse_step(parsed, index, ops, words, first, end, error))
            return false;
        first = end + 1;
    }
    assemble(parsed);
    return true;
}

bool call_load(struct call *parsed, td_error *error) {
    for (size_t i = 0; i < parsed->word_count; i++) {
        struct argument *input = &parsed->arguments[i];
        if (input->source && !input_load(input->source, i, &input->tensor, error))
            return false;
        input->owns_elements = input->source != NULL;
    }
    return true;
}

static void release_elements(struct argument *input) {
    if (input->owns_elements)
        free(input->tensor.data);
    input->owns_elements = false;
}

bool call_share(struct call *parsed, const struct call *loaded, td_client *client,
                td_error *error) {
    for (size_t i = 0; i < parsed->word_count; i++) {
        if (!parsed->arguments[i].source)
            continue;
        const td_tensor *original = &loaded->arguments[i].tensor;
        td_tensor copy = *original;
        if (!td_alloc(client, &copy, error))
            return false;
        memcpy(copy.data, original->data, td_tensor_bytes(original));
        release_elements(&parsed->arguments[i]);
        parsed->arguments[i].tensor = copy;
    }
    return true;
}

size_t call_input_bytes(const struct call *loaded) {
    size_t bytes = 0;
    for (size_t i = 0; i < loaded->word_count; i++)
        bytes += td_tensor_bytes(&loaded->arguments[i].tensor);
    return bytes;
}

const td_arg *call_args(struct call *loaded, const td_arg options[MAX_CALL_OPTIONS]) {
    td_arg *end = loaded->args + loaded->arg_count;
    for (size_t i = 0; loaded->takes_options && i < MAX_CALL_OPTIONS; i++) {
        if (options[i].kind)
            *end++ = options[i];
    }
    *end = (td_arg){0};
    return loaded->args;
}

void call_free(struct call *parsed) {
    for (size_t i = 0; i < parsed->word_count; i++)
        release_elements(&parsed->arguments[i]);
    free(parsed->steps);
    free(parsed->arguments);
    free(parsed->args);
    *parsed = (struct call){0};
}
