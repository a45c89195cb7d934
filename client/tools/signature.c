#include "client/tools/signature.h"

#include <string.h>

#define NAME_PARAMETER \
    { "name", "text", "it outlives this command only if it starts with public/", true, NULL, NULL }
#define TENSOR_PARAMETER \
    { "tensor", "tensor", "the value", true, NULL, NULL }

static const struct signature protocol_methods[] = {
    {"put", "Stores a tensor in the daemon.", METHOD_OTHER, 2, {NAME_PARAMETER, TENSOR_PARAMETER}},
    {"get", "Fetches a stored tensor.", METHOD_FETCH, 1, {NAME_PARAMETER}},
    {"drop", "Removes a stored tensor.", METHOD_OTHER, 1, {NAME_PARAMETER}},
    {"list", "Lists the stored tensors.", METHOD_OTHER, 0, {{0}}},
    {"ops", "Lists the operators.", METHOD_OTHER, 0, {{0}}},
    {"info", "Shows the daemon's version, threads and limits.", METHOD_OTHER, 0, {{0}}},
    {"stats", "Shows the daemon's counters.", METHOD_OTHER, 0, {{0}}},
    {"ping", "Checks that the daemon answers.", METHOD_OTHER, 0, {{0}}},
};

static const td_value *member_or_null(const td_value *map, const char *key) {
    const td_value *member = td_member(map, key);
    return member->type == TD_NIL ? NULL : member;
}

static bool describe_operator(const td_value *entry, struct signature *found, td_error *error) {
    const td_value *args = td_member(entry, "args");
    if (args->type != TD_LIST || args->count > MAX_PARAMETERS)
        return td_fail(error, TD_PROTOCOL, "the daemon's description of %s makes no sense",
                       entry->key);
    *found = (struct signature){
        entry->key, td_member(entry, "summary")->text, METHOD_OPERATOR, args->count, {{0}}};
    for (size_t i = 0; i < args->count; i++) {
        const td_value *arg = &args->items[i];
        found->parameters[i] = (struct parameter){
            .name = td_member(arg, "name")->text,
            .type = td_member(arg, "type")->text,
            .summary = td_member(arg, "summary")->text,
            .required = td_member(arg, "required")->integer,
            .fallback = member_or_null(arg, "default"),
            .choices = member_or_null(arg, "choices"),
        };
    }
    return true;
}

bool signature_find(const td_value *ops, const char *name, struct signature *found,
                    td_error *error) {
    for (size_t i = 0; i < sizeof protocol_methods / sizeof *protocol_methods; i++) {
        if (strcmp(name, protocol_methods[i].name) == 0) {
            *found = protocol_methods[i];
            return true;
        }
    }
    const td_value *entry = member_or_null(ops, name);
    if (!entry)
        return td_fail(error, TD_UNKNOWN_METHOD,
                       "no operator is named %s; `tensorctl ops` lists them",
                       td_quote(td_text_of(name)).string);
    return describe_operator(entry, found, error);
}

const struct parameter *signature_parameter(const struct signature *method, td_text name) {
    for (size_t i = 0; i < method->count; i++) {
        if (td_text_is(name, method->parameters[i].name))
            return &method->parameters[i];
    }
    return NULL;
}
