#include "server/wire/describe.h"

#include "server/base/units.h"
#include "server/requests/session.h"
#include "server/wire/output.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    const char *key;
    uint64_t number;
} figure;

static void write_figures(msgpack_packer *packer, const figure *entries, size_t count) {
    msgpack_pack_map(packer, count);
    for (size_t i = 0; i < count; i++)
        write_count_entry(packer, entries[i].key, entries[i].number);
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
    write_text_entry(packer, "version", TENSORD_VERSION);
    write_count_entry(packer, "protocol", TD_PROTOCOL_VERSION);
    write_count_entry(packer, "threads", (uint64_t)settings->threads);
    write_text_entry(packer, "isa", isa_name(settings->instructions));
    td_write_string(packer, "limits");
    write_figures(packer, limits, LENGTH_OF(limits));
}

void describe_stats(msgpack_packer *packer, const struct service *service) {
    const struct counters *counters = &service->counters;
    const figure figures[] = {
        {"connections", counters->connections},
        {"requests", counters->requests},
        {"errors", counters->errors},
        {"in_flight", counters->in_flight},
        {"memory_used", budget_used(&service->budget)},
        {"memory_cached", service->budget.cached},
        {"stored_bytes", service->store.stored_bytes},
        {"regions", service->regions.count},
        {"region_bytes", service->regions.bytes},
        {"received_bytes", counters->received_bytes},
        {"sent_bytes", counters->sent_bytes},
        {"models", service->registry.names.count},
        {"inferences", service->scheduler.inferences},
        {"batches", service->scheduler.batches},
    };
    write_figures(packer, figures, LENGTH_OF(figures));
}

static void write_default(msgpack_packer *packer, const arg_spec *spec) {
    attribute fallback =
        spec->presence == ARG_DEFAULTED ? arg_default(spec) : (attribute){.kind = ATTRIBUTE_OTHER};
    bool is_number = fallback.kind == ATTRIBUTE_NUMBER;
    if (is_number && fallback.number == trunc(fallback.number) && fabs(fallback.number) < 0x1p63)
        msgpack_pack_int64(packer, (int64_t)fallback.number);
    else if (is_number)
        msgpack_pack_double(packer, fallback.number);
    else if (fallback.kind == ATTRIBUTE_BOOL)
        write_flag(packer, fallback.flag);
    else if (fallback.kind == ATTRIBUTE_TEXT)
        td_write_text(packer, fallback.text);
    else
        msgpack_pack_nil(packer);
}

/* `texts` ends with NULL. */
static void write_texts_entry(msgpack_packer *packer, const char *key, const char *const *texts) {
    size_t count = 0;
    while (texts[count])
        count++;
    td_write_string(packer, key);
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < count; i++)
        td_write_string(packer, texts[i]);
}

static void describe_argument(msgpack_packer *packer, const arg_spec *spec) {
    msgpack_pack_map(packer, (spec->choices ? 6U : 5U) + spec->broadcasts);
    write_text_entry(packer, "name", spec->name);
    write_text_entry(packer, "type", arg_type_name(spec->type));
    td_write_string(packer, "required");
    write_flag(packer, spec->presence == ARG_REQUIRED);
    td_write_string(packer, "default");
    write_default(packer, spec);
    write_text_entry(packer, "summary", spec->summary);
    if (spec->choices)
        write_texts_entry(packer, "choices", spec->choices);
    if (spec->broadcasts) {
        td_write_string(packer, "broadcasts");
        write_flag(packer, true);
    }
}

static void describe_operator(msgpack_packer *packer, const schema *known) {
    size_t count = 0;
    for (size_t i = 0; i < known->count; i++)
        count += !known->args[i].internal;
    msgpack_pack_map(packer, known->results ? 3 : 2);
    write_text_entry(packer, "summary", known->summary);
    td_write_string(packer, "args");
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < known->count; i++) {
        if (!known->args[i].internal)
            describe_argument(packer, &known->args[i]);
    }
    if (known->results)
        write_texts_entry(packer, "results", known->results);
}

void describe_operators(msgpack_packer *packer, const struct service *service) {
    (void)service;
    size_t count = 0;
    for (size_t i = 0; i < OPERATOR_COUNT; i++)
        count += operator_is_public(&operator_table[i]);
    msgpack_pack_map(packer, count);
    for (const operator_row *op = operator_table; op < operator_table + OPERATOR_COUNT; op++) {
        if (!operator_is_public(op))
            continue;
        td_write_string(packer, op->name);
        describe_operator(packer, operator_schema(op));
    }
}

static void describe_port(msgpack_packer *packer, const model_port *port) {
    msgpack_pack_map(packer, 3);
    write_text_entry(packer, "name", port->name);
    write_text_entry(packer, "dtype", td_dtype_name(port->dtype));
    td_write_string(packer, "shape");
    if (port->rank < 0)
        msgpack_pack_nil(packer);
    else
        msgpack_pack_array(packer, (size_t)port->rank);
    for (const model_axis *axis = port->axes; axis < port->axes + MAX(port->rank, 0); axis++) {
        if (axis->length >= 0)
            msgpack_pack_int64(packer, axis->length);
        else if (axis->name)
            td_write_string(packer, axis->name);
        else
            msgpack_pack_nil(packer);
    }
}

static void write_ports_entry(msgpack_packer *packer, const char *key, const model_port *ports,
                              size_t count) {
    td_write_string(packer, key);
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < count; i++)
        describe_port(packer, &ports[i]);
}

void describe_model(msgpack_packer *packer, const struct loaded_model *loaded, bool with_files) {
    const model_description *description = model_describe(loaded->model);
    msgpack_pack_map(packer, with_files ? 8 : 9);
    write_ports_entry(packer, "inputs", description->inputs, description->input_count);
    write_ports_entry(packer, "outputs", description->outputs, description->output_count);
    td_write_string(packer, "metadata");
    msgpack_pack_map(packer, description->metadata_count);
    for (size_t i = 0; i < description->metadata_count; i++)
        write_text_entry(packer, description->metadata[i].key, description->metadata[i].text);
    write_count_entry(packer, "max_batch", loaded->settings.max_batch);
    write_count_entry(packer, "precision", (uint64_t)loaded->settings.precision);
    write_count_entry(packer, "bytes", loaded->heap.bytes);
    write_text_entry(packer, "source", loaded->source);
    if (!with_files) {
        char hash[sizeof "0123456789abcdef"];
        snprintf(hash, sizeof hash, "%016" PRIx64, loaded->hash);
        write_text_entry(packer, "hash", hash);
        write_count_entry(packer, "loaded_at", (uint64_t)loaded->loaded_at);
        return;
    }
    td_write_string(packer, "files");
    msgpack_pack_array(packer, description->file_count);
    for (size_t i = 0; i < description->file_count; i++)
        td_write_string(packer, description->files[i]);
}

void describe_models(msgpack_packer *packer, const struct registry *registry) {
    msgpack_pack_map(packer, registry->names.count);
    for (const struct loaded_model *loaded = NULL; (loaded = registry_next(registry, loaded));) {
        td_write_text(packer, loaded->settings.name);
        describe_model(packer, loaded, false);
    }
}

void describe_region(msgpack_packer *packer, const struct region *region) {
    const figure figures[] = {{"region", region->number}, {"size", region->size}};
    write_figures(packer, figures, LENGTH_OF(figures));
}
