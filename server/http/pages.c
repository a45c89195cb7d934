#include "server/http/pages.h"

#include "proto/json.h"
#include "server/base/units.h"

void write_server_page(struct writer *writer, const struct registry *registry,
                       const struct loaded_model *loaded) {
    (void)registry, (void)loaded;
    write_raw(writer, "{\"name\":\"tensord\",\"version\":\"" TENSORD_VERSION "\","
                      "\"extensions\":[\"binary_tensor_data\",\"model_configuration\"]}");
}

void write_live_page(struct writer *writer, const struct registry *registry,
                     const struct loaded_model *loaded) {
    (void)registry, (void)loaded;
    write_raw(writer, "{\"live\":true}");
}

void write_ready_page(struct writer *writer, const struct registry *registry,
                      const struct loaded_model *loaded) {
    (void)registry, (void)loaded;
    write_raw(writer, "{\"live\":true,\"ready\":true}");
}

static void open_with_name(struct writer *writer, td_text name) {
    write_raw(writer, "{\"name\":");
    write_string(writer, name);
}

void write_index_page(struct writer *writer, const struct registry *registry,
                      const struct loaded_model *loaded) {
    (void)loaded;
    write_raw(writer, "[");
    struct loaded_model *listed = NULL;
    for (size_t i = 0; (listed = registry_next(registry, listed)); i++) {
        loaded_model_retain(listed); /* or a writer that grows could evict it */
        write_raw(writer, i ? "," : "");
        open_with_name(writer, listed->settings.name);
        write_raw(writer, ",\"version\":\"1\",\"state\":\"READY\"}");
        loaded_model_release(listed);
    }
    write_raw(writer, "]");
}

void write_model_ready_page(struct writer *writer, const struct registry *registry,
                            const struct loaded_model *loaded) {
    (void)registry;
    open_with_name(writer, loaded->settings.name);
    write_raw(writer, ",\"ready\":true}");
}

/* The metadata and the config say the same of a tensor, under different keys. */
typedef struct {
    const char *inputs, *outputs, *datatype, *shape;
} spelling;

/* The protocol cannot say that a rank is unknown, so such a tensor has one free axis. */
static void write_ports(struct writer *writer, const spelling *keys, const model_port *ports,
                        size_t count) {
    write_raw(writer, "[");
    for (const model_port *port = ports; port < ports + count; port++) {
        write_raw(writer, port > ports ? "," : "");
        open_with_name(writer, td_text_of(port->name));
        write_raw(writer, keys->datatype);
        write_raw(writer, td_datatype_name(port->dtype));
        write_raw(writer, keys->shape);
        write_raw(writer, port->rank < 0 ? "[-1" : "[");
        for (int axis = 0; axis < port->rank; axis++) {
            write_raw(writer, axis ? "," : "");
            write_integer(writer, port->axes[axis].length);
        }
        write_raw(writer, "]}");
    }
    write_raw(writer, "]");
}

static void open_model(struct writer *writer, const spelling *keys,
                       const struct loaded_model *loaded) {
    const model_description *description = model_describe(loaded->model);
    open_with_name(writer, loaded->settings.name);
    write_raw(writer, ",\"platform\":\"onnx_onnxv1\"");
    write_raw(writer, keys->inputs);
    write_ports(writer, keys, description->inputs, description->input_count);
    write_raw(writer, keys->outputs);
    write_ports(writer, keys, description->outputs, description->output_count);
}

void write_model_page(struct writer *writer, const struct registry *registry,
                      const struct loaded_model *loaded) {
    static const spelling keys = {",\"inputs\":", ",\"outputs\":", ",\"datatype\":\"",
                                  "\",\"shape\":"};
    (void)registry;
    open_model(writer, &keys, loaded);
    write_raw(writer, ",\"versions\":[\"1\"]}");
}

/* A parameter is a string, so the file's metadata is JSON within JSON. */
static void write_metadata(struct writer *writer, const model_description *description) {
    struct writer inner = {writer->budget};
    write_raw(&inner, "{");
    for (size_t i = 0; i < description->metadata_count; i++) {
        write_raw(&inner, i ? "," : "");
        write_string(&inner, td_text_of(description->metadata[i].key));
        write_raw(&inner, ":");
        write_string(&inner, td_text_of(description->metadata[i].text));
    }
    write_raw(&inner, "}");
    writer->failed |= inner.failed;
    if (!inner.failed)
        write_string(writer, (td_text){inner.block, inner.length});
    writer_clear(&inner);
}

/* A max_batch_size of 0 tells clients that the dims include the batch's axis. */
void write_config_page(struct writer *writer, const struct registry *registry,
                       const struct loaded_model *loaded) {
    static const spelling keys = {",\"input\":", ",\"output\":", ",\"data_type\":\"TYPE_",
                                  "\",\"dims\":"};
    (void)registry;
    open_model(writer, &keys, loaded);
    write_raw(writer, ",\"max_batch_size\":0,\"parameters\":{\"metadata\":{\"string_value\":");
    write_metadata(writer, model_describe(loaded->model));
    write_raw(writer, "}}}");
}
