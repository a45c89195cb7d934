#include "server/requests/load.h"

#include "server/base/units.h"
#include "server/requests/describe.h"

#include <string.h>

/* Of libuv's four threads, the others stay free to plan for new shapes. */
enum { MAX_LOADS = 2 };

typedef struct {
    model_settings settings;
    bool replaces;
    const msgpack_object *model;
    msgpack_object_map files;
} load_arguments;

/* A model that a background thread is reading. Its request keeps the message, the regions and the
 * session until that has ended. It is a block, with the two arrays behind it. */
struct load {
    list link; /* in the service's loads */
    struct request *request;
    struct registry *registry;
    model_settings settings;
    bool replaces;
    model_source source;
    model_file *files;
    struct source *sources; /* of the files, and of the model */
    size_t source_count;
    uint64_t region_slots;
    atomic_bool stopped;
    uv_work_t work;
    struct loaded_model *loaded;
    td_error error;
};

static bool decode_arguments(const struct call *call, load_arguments *arguments, td_error *error) {
    enum { NAME, MODEL, FILES, MAX_BATCH, REPLACE, EVICTABLE, SOURCE, COUNT };
    static const char *const keys[] = {"name",    "model",     "files",  "max_batch",
                                       "replace", "evictable", "source", NULL};
    const msgpack_object *fields[COUNT];
    *arguments = (load_arguments){.settings = {td_text_of(""), .max_batch = 1}, .replaces = true};
    model_settings *settings = &arguments->settings;
    if (call->options.delivery != DELIVER_INLINE || call->options.profile)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the only options of load are dry_run and timeout_ms");
    if (!decode_fields(call->args, "args", keys, fields, error))
        return false;
    arguments->model = fields[MODEL];
    return ((call->options.dry_run && !fields[NAME]) ||
            decode_name(fields[NAME], "name", &settings->name, error)) &&
           decode_map(fields[FILES], "files", &arguments->files, error) &&
           (!fields[MAX_BATCH] ||
            decode_count(fields[MAX_BATCH], "max_batch", 1, &settings->max_batch, error)) &&
           (!fields[SOURCE] || decode_name(fields[SOURCE], "source", &settings->source, error)) &&
           decode_flag(fields[REPLACE], "replace", &arguments->replaces, error) &&
           decode_flag(fields[EVICTABLE], "evictable", &settings->evictable, error);
}

static bool find_bytes(struct load *load, const msgpack_object *object, const char *key,
                       const void **data, size_t *bytes, td_error *error) {
    struct source *source = &load->sources[load->source_count++];
    struct wire_tensor given;
    td_tensor tensor;
    if (!decode_tensor(object, key, &given, error))
        return false;
    if (!source_find(&load->request->session->context.scope, &given, source, &tensor, error))
        return blame(key, error);
    if (tensor.dtype != TD_UINT8 || given.kind == TENSOR_HEAD || given.strided)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: expected a file's bytes as a dense uint8 tensor, got %s", key,
                       tensor.dtype != TD_UINT8 ? td_dtype_name(tensor.dtype)
                       : given.strided          ? "one with strides"
                                                : "one without data");
    *data = given.kind == TENSOR_INLINE ? given.data.bytes + given.location.offset : tensor.data;
    *bytes = td_tensor_bytes(&tensor);
    load->region_slots |= extent_slot(&source->shared);
    return true;
}

static bool find_files(struct load *load, const load_arguments *arguments, td_error *error) {
    for (size_t i = 0; i < arguments->files.size; i++) {
        const msgpack_object_kv *entry = &arguments->files.ptr[i];
        if (!entry_is_present(entry))
            continue;
        model_file *file = &load->files[load->source.file_count++];
        if (!decode_key(entry, &file->location, error) ||
            !find_bytes(load, &entry->val, td_quote(file->location).string, &file->data,
                        &file->bytes, error))
            return blame("files", error);
    }
    return find_bytes(load, arguments->model, "model", &load->source.data, &load->source.bytes,
                      error);
}

static void load_free(struct load *load) {
    for (size_t i = 0; i < load->source_count; i++)
        stored_release(load->sources[i].stored);
    loaded_model_release(load->loaded);
    block_release(load);
}

static struct load *load_new(struct request *request, const load_arguments *arguments,
                             td_error *error) {
    struct service *service = request->session->service;
    size_t count = arguments->files.size + (size_t)1;
    size_t bytes = sizeof(struct load) + count * (sizeof(model_file) + sizeof(struct source));
    struct load *load = budget_take(&service->budget, bytes);
    if (!load) {
        td_error_set(error, TD_OVERLOADED, "no memory now to load a model");
        return NULL;
    }
    memset(load, 0, bytes);
    list_init(&load->link);
    load->request = request;
    load->registry = &service->registry;
    load->settings = arguments->settings;
    load->replaces = arguments->replaces;
    load->settings.held_elsewhere = block_capacity(request->message.block);
    load->files = (model_file *)(load + 1);
    load->sources = (struct source *)(load->files + count);
    load->source = (model_source){.files = load->files, .stopped = &load->stopped};
    if (find_files(load, arguments, error))
        return load;
    load_free(load);
    return NULL;
}

static void run_load(uv_work_t *work) {
    struct load *load = CONTAINER_OF(work, struct load, work);
    load->loaded = loaded_model_new(load->registry, &load->settings, &load->source, &load->error);
}

/* Returns the model to describe, or NULL. Another load may have taken the name in the meantime. */
static const struct loaded_model *publish(struct load *load) {
    if (!load->loaded || load->source.dry_run)
        return load->loaded;
    const struct loaded_model *present = registry_find(load->registry, load->settings.name, NULL);
    if (present && !load->replaces)
        return present;
    bool is_published = registry_check_access(load->registry, load->settings.name, &load->error) &&
                        registry_publish(load->registry, load->loaded, &load->error);
    return is_published ? load->loaded : NULL;
}

static void after_load(uv_work_t *work, int status) {
    (void)status;
    struct load *load = CONTAINER_OF(work, struct load, work);
    struct request *request = load->request;
    struct service *service = request->session->service;
    list_remove(&load->link);
    service->load_count--;
    event_signal(&service->load_ended);
    if (request->ending != TD_OK) {
        request_end_early(request);
    } else {
        const struct loaded_model *loaded = publish(load);
        if (loaded)
            describe_model(request_answer(request), loaded, load->source.dry_run);
        else
            request_refuse(request, &load->error);
        request_free(request);
    }
    load_free(load);
}

static bool stop_load(struct request *request) {
    LIST_EACH (link, &request->session->service->loads) {
        struct load *load = CONTAINER_OF(link, struct load, link);
        if (load->request == request)
            load->stopped = true;
    }
    return false;
}

static bool is_being_loaded(struct service *service, td_text name) {
    LIST_EACH (link, &service->loads) {
        const struct load *load = CONTAINER_OF(link, struct load, link);
        if (!load->source.dry_run && td_text_compare(load->settings.name, name) == 0)
            return true;
    }
    return false;
}

outcome handle_load(struct request *request, const struct call *call, td_error *error) {
    struct service *service = request->session->service;
    load_arguments arguments;
    if (!decode_arguments(call, &arguments, error))
        return REFUSED;
    td_text name = arguments.settings.name;
    bool keeps = !arguments.replaces && !call->options.dry_run;
    const struct loaded_model *present =
        keeps ? registry_find(&service->registry, name, NULL) : NULL;
    if (present) {
        describe_model(request_answer(request), present, false);
        return ANSWERED;
    }
    if (!call->options.dry_run && !registry_check_access(&service->registry, name, error))
        return REFUSED;
    if (!request->is_kept || service->load_count == MAX_LOADS ||
        (keeps && is_being_loaded(service, name)))
        return request_await(request, &service->load_ended);
    /* The memory of a model that was just unloaded may be the room for this one. */
    if (service->registry.freeing_count > 0)
        return request_await(request, &service->registry.freed);

    struct load *load = load_new(request, &arguments, error);
    if (!load)
        return REFUSED;
    load->source.dry_run = call->options.dry_run;
    list_append(&service->loads, &load->link);
    service->load_count++;
    request_mark_running(request, stop_load, load->region_slots, true);
    background_start(service->loop, &load->work, run_load, after_load);
    return STARTED;
}

outcome handle_unload(struct request *request, const struct call *call, td_error *error) {
    struct registry *registry = &request->session->service->registry;
    td_text name;
    struct loaded_model *loaded;
    if (!decode_name_argument(call, &name, error) ||
        !(loaded = registry_find(registry, name, error)) ||
        !registry_check_access(registry, name, error))
        return REFUSED;
    registry_remove(registry, loaded);
    return request_answer_nil(request);
}
