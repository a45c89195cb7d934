#include "server/requests/load.h"

/* Beyond the first few, a load starts only if the budget has room for all that are under way. The
 * other background threads stay free to plan for new shapes. */
enum { FEW_LOADS = 2, MAX_LOADS = BACKGROUND_THREADS / 2 };

struct load {
    struct request *request;
    load_settings settings;
    struct job *job;   /* it only finds the files' bytes, and holds them */
    model_file *files; /* a block */
    model_source source;
    list link; /* in the service's loads, while it runs */
    atomic_bool stopped;
    uv_work_t work;
    struct loaded_model *loaded;
    td_error error;
};

static struct service *service_of(const struct load *load) {
    return load->request->head.session->service;
}

static bool check_operands(const struct job *job, td_error *error) {
    const td_tensor *tensor = job->key.tensors;
    for (const struct operand *operand = job->key.program->operands; operand;
         operand = operand->next, tensor++) {
        if (tensor->dtype != TD_UINT8 || operand->kind == TENSOR_HEAD || operand->strided)
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s: expected a file's bytes as a dense uint8 tensor, got %s",
                           operand->key,
                           tensor->dtype != TD_UINT8 ? td_dtype_name(tensor->dtype)
                           : operand->strided        ? "one with strides"
                                                     : "one without data");
    }
    return true;
}

static model_file file_of(const struct job *job, td_text name, reference operand) {
    return (model_file){name, job->inputs[operand.index],
                        td_tensor_bytes(&job->key.tensors[operand.index])};
}

static bool find_files(struct load *load, td_error *error) {
    const struct program *program = load->request->program;
    const struct argument *arguments = program->steps->arguments;
    size_t count = program->steps->argument_count;
    if (!(load->files = budget_take(&service_of(load)->budget, count * sizeof *load->files)))
        return td_fail(error, TD_OVERLOADED, "no memory now to load a model");
    job_set_payloads(load->job, load->request->payloads);
    for (size_t i = 0; i < count; i++)
        load->files[i] = file_of(load->job, arguments[i].name, arguments[i].tensors[0]);
    model_file graph = file_of(load->job, (td_text){0}, program->result);
    load->source = (model_source){
        graph.data, graph.bytes, load->files, count, program->options.dry_run, &load->stopped};
    load->settings.model.held_elsewhere = request_payload_cost(load->request);
    return true;
}

static void run_load(uv_work_t *work) {
    struct load *load = CONTAINER_OF(work, struct load, work);
    load->loaded = loaded_model_new(&service_of(load)->registry, &load->settings.model,
                                    &load->source, &load->error);
}

/* Returns the model to describe, or NULL. Another load may have taken the name in the meantime. */
static const struct loaded_model *publish(struct load *load) {
    struct registry *registry = &service_of(load)->registry;
    td_text name = load->settings.model.name;
    if (!load->loaded || load->source.dry_run)
        return load->loaded;
    const struct loaded_model *present = registry_find(registry, name, NULL);
    if (present && !load->settings.replaces)
        return present;
    bool is_published = registry_check_access(registry, name, &load->error) &&
                        registry_publish(registry, load->loaded, &load->error);
    return is_published ? load->loaded : NULL;
}

static void after_load(uv_work_t *work, int status) {
    (void)status;
    struct load *load = CONTAINER_OF(work, struct load, work);
    struct request *request = load->request;
    list_remove(&load->link);
    service_of(load)->load_count--;
    event_signal(&service_of(load)->load_ended);
    const struct loaded_model *loaded = request->failure == TD_OK ? publish(load) : NULL;
    if (loaded)
        request->head.session->responder->model(&request->head, loaded, load->source.dry_run);
    request_end(request, loaded ? NULL : &load->error);
}

static bool is_being_loaded(struct service *service, td_text name) {
    LIST_EACH (link, &service->loads) {
        const struct load *load = CONTAINER_OF(link, struct load, link);
        if (!load->source.dry_run && td_text_compare(load->settings.model.name, name) == 0)
            return true;
    }
    return false;
}

static size_t file_bytes(const struct load *load) {
    size_t bytes = 0;
    for (size_t i = 0; i < load->job->key.program->operand_count; i++)
        bytes += td_tensor_bytes(&load->job->key.tensors[i]);
    return bytes;
}

/* A load may hold twice its files for a while. */
static bool may_start(const struct load *load) {
    const struct service *service = service_of(load);
    size_t bytes = file_bytes(load);
    LIST_EACH (link, &service->loads)
        bytes += file_bytes(CONTAINER_OF(link, struct load, link));
    return service->load_count < FEW_LOADS ||
           (service->load_count < MAX_LOADS && budget_has_room(&service->budget, 2 * bytes));
}

static outcome start_load(struct request *request, td_error *error) {
    struct load *load = request->state;
    struct service *service = service_of(load);
    struct registry *registry = &service->registry;
    td_text name = load->settings.model.name;
    bool dry_run = request->program->options.dry_run, keeps = !load->settings.replaces && !dry_run;
    const struct loaded_model *present = keeps ? registry_find(registry, name, NULL) : NULL;
    if (present) {
        request->head.session->responder->model(&request->head, present, false);
        return ANSWERED;
    }
    if (!dry_run && !registry_check_access(registry, name, error))
        return REFUSED;
    if (keeps && is_being_loaded(service, name))
        return request_await(request, &service->load_ended);
    /* The memory of a model that was just unloaded may be the room for this one. */
    if (registry->freeing_count > 0)
        return request_await(request, &registry->freed);

    load->job = job_new(&request->head.session->context, request->program, registry, NULL, error);
    if (!load->job || !check_operands(load->job, error))
        return REFUSED;
    if (!may_start(load)) {
        job_free(load->job);
        load->job = NULL;
        return request_await(request, &service->load_ended);
    }
    if (!request_run(request, load->job->region_mask, true, error) || !find_files(load, error))
        return REFUSED;
    list_init(&load->link);
    list_append(&service->loads, &load->link);
    service->load_count++;
    background_start(service->loop, &load->work, run_load, after_load);
    return RUNNING;
}

static bool stop_load(struct request *request) {
    ((struct load *)request->state)->stopped = true;
    return false;
}

static void clear_load(struct request *request) {
    struct load *load = request->state;
    job_free(load->job);
    block_release(load->files);
    loaded_model_release(load->loaded);
}

struct request *load_new(const struct request_head *head, struct program *program,
                         const load_settings *settings, td_error *error) {
    static const struct request_type type = {sizeof(struct load), start_load, stop_load,
                                             clear_load};
    struct request *request = request_new(head, &type, program, error);
    if (request)
        *(struct load *)request->state = (struct load){request, *settings};
    return request;
}
