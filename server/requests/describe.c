#include "server/requests/describe.h"

#include "server/base/units.h"
#include "server/requests/session.h"

typedef struct {
    const char *key;
    uint64_t number;
} figure;

static void write_figure(msgpack_packer *packer, figure entry) {
    td_write_string(packer, entry.key);
    msgpack_pack_uint64(packer, entry.number);
}

static void write_figures(msgpack_packer *packer, const figure *entries, size_t count) {
    msgpack_pack_map(packer, count);
    for (size_t i = 0; i < count; i++)
        write_figure(packer, entries[i]);
}

static void write_string_entry(msgpack_packer *packer, const char *key, const char *string) {
    td_write_string(packer, key);
    td_write_string(packer, string);
}

static void write_flag(msgpack_packer *packer, bool flag) {
    (flag ? msgpack_pack_true : msgpack_pack_false)(packer);
}

void describe_daemon(msgpack_packer *packer, const struct service *service) {
    const struct settings *settings = service->settings;
    const figure limits[] = {
        {"max_message", settings->max_message},
        {"max_memory", settings->max_memory},
        {"max_connections", settings->max_connections},
        {"max_unsent", service->max_unsent},
        {"max_in_flight", MAX_IN_FLIGHT},
        {"max_steps", MAX_STEPS},
        {"max_regions", MAX_REGIONS},
        {"stall_timeout_ms", settings->stall_timeout_ns / MILLISECOND},
    };
    msgpack_pack_map(packer, 5);
    write_string_entry(packer, "version", TENSORD_VERSION);
    write_figure(packer, (figure){"protocol", TD_PROTOCOL_VERSION});
    write_figure(packer, (figure){"threads", (uint64_t)settings->threads});
    write_string_entry(packer, "isa", isa_name(settings->instructions));
    td_write_string(packer, "limits");
    write_figures(packer, limits, LENGTH_OF(limits));
}

void describe_load(msgpack_packer *packer, const struct service *service) {
    const struct counters *counters = &service->counters;
    const figure figures[] = {
        {"connections", counters->connections},
        {"requests", counters->requests},
        {"errors", counters->errors},
        {"in_flight", counters->in_flight},
        {"memory_used", service->budget.used},
        {"memory_cached", service->budget.cached},
        {"stored_bytes", service->store.stored_bytes},
        {"regions", service->regions.count},
        {"region_bytes", service->regions.bytes},
        {"received_bytes", counters->received_bytes},
        {"sent_bytes", counters->sent_bytes},
    };
    write_figures(packer, figures, LENGTH_OF(figures));
}

static void write_default(msgpack_packer *packer, const arg_spec *spec) {
    attribute fallback =
        spec->presence == ARG_DEFAULTED ? arg_default(spec) : (attribute){.kind = ATTRIBUTE_OTHER};
    if (fallback.kind == ATTRIBUTE_NUMBER)
        msgpack_pack_int64(packer, (int64_t)fallback.number);
    else if (fallback.kind == ATTRIBUTE_BOOL)
        write_flag(packer, fallback.flag);
    else if (fallback.kind == ATTRIBUTE_TEXT)
        td_write_text(packer, fallback.text);
    else
        msgpack_pack_nil(packer);
}

static void write_choices(msgpack_packer *packer, const char *const *choices) {
    size_t count = 0;
    while (choices[count])
        count++;
    td_write_string(packer, "choices");
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < count; i++)
        td_write_string(packer, choices[i]);
}

static void describe_argument(msgpack_packer *packer, const arg_spec *spec) {
    msgpack_pack_map(packer, spec->choices ? 6 : 5);
    write_string_entry(packer, "name", spec->name);
    write_string_entry(packer, "type", arg_type_name(spec->type));
    td_write_string(packer, "required");
    write_flag(packer, spec->presence == ARG_REQUIRED);
    td_write_string(packer, "default");
    write_default(packer, spec);
    write_string_entry(packer, "summary", spec->summary);
    if (spec->choices)
        write_choices(packer, spec->choices);
}

void describe_operators(msgpack_packer *packer) {
    msgpack_pack_map(packer, operator_count);
    for (const operator_row *op = operator_table; op < operator_table + operator_count; op++) {
        const schema *known = operator_schema(op);
        td_write_string(packer, op->name);
        msgpack_pack_map(packer, 2);
        write_string_entry(packer, "summary", known->summary);
        td_write_string(packer, "args");
        msgpack_pack_array(packer, known->count);
        for (size_t i = 0; i < known->count; i++)
            describe_argument(packer, &known->args[i]);
    }
}

static void describe_stored(const struct stored_tensor *entry, void *packer) {
    td_write_text(packer, entry->name);
    td_write_tensor_head(packer, &entry->tensor, 0);
}

void describe_names(msgpack_packer *packer, const struct name_table *own,
                    const struct name_table *public_names) {
    msgpack_pack_map(packer, own->count + public_names->count);
    names_each(own, describe_stored, packer);
    names_each(public_names, describe_stored, packer);
}

void describe_region(msgpack_packer *packer, const struct region *region) {
    const figure figures[] = {{"region", region->number}, {"size", region->size}};
    write_figures(packer, figures, LENGTH_OF(figures));
}
