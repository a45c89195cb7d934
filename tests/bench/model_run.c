#include "tests/bench/model_run.h"

#include "graph/compile.h"
#include "kernels/scalar.h"
#include "tests/bench/workload.h"

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static model_file map_file(const char *path) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        err(1, "%s", path);
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED)
        err(1, "%s", path);
    close(descriptor);
    return (model_file){.data = data, .bytes = (size_t)status.st_size};
}

/* External data is in one file, whose name is the model's with ".data" after it. */
struct model *model_from_file(const char *path) {
    char data_path[4096];
    snprintf(data_path, sizeof data_path, "%s.data", path);
    bool has_data = access(data_path, R_OK) == 0;
    model_file file = map_file(path), data = has_data ? map_file(data_path) : (model_file){0};
    data.location = td_text_of(basename(data_path));
    td_error error;
    struct model *model = model_load(&(model_source){file.data, file.bytes, &data, has_data},
                                     &heap_allocator, isa_best(), &error);
    if (!model)
        errx(1, "%s: %s", path, error.message);
    munmap((void *)file.data, file.bytes);
    munmap((void *)data.data, data.bytes);
    return model;
}

static td_tensor make_input(const model_port *port, const char *inputs) {
    size_t length = strlen(port->name);
    while (inputs && (strncmp(inputs, port->name, length) != 0 || inputs[length] != '='))
        inputs = strchr(inputs, ',') ? strchr(inputs, ',') + 1 : NULL;
    if (!inputs)
        errx(2, "the input %s needs a shape", port->name);
    td_tensor tensor = {port->dtype};
    char *next = (char *)inputs + length;
    do
        tensor.shape[tensor.rank++] = strtoll(next + 1, &next, 10);
    while (*next == 'x' && tensor.rank < TD_MAX_RANK);
    td_error error;
    if (!td_tensor_check(&tensor, &error))
        errx(2, "%s: %s", port->name, error.message);
    tensor.data = allocate_touched(td_tensor_bytes(&tensor), false);
    for (size_t at = 0; at < td_tensor_bytes(&tensor); at += td_dtype_size(tensor.dtype))
        scalar_store(tensor.dtype, attribute_of_double(tensor.dtype == TD_FLOAT32 ? drand48() : 1),
                     (char *)tensor.data + at);
    return tensor;
}

static struct plan *plan_model(struct model_run *run, const struct model *model, const char *inputs,
                               int threads) {
    const model_description *ports = model_describe(model);
    if (ports->input_count > MOST_PORTS || ports->output_count > MOST_PORTS)
        errx(2, "a model may have up to %d inputs and outputs", MOST_PORTS);
    struct graph graph;
    graph_init(&graph, &heap_allocator, isa_best());
    graph.origin.threads = threads;
    struct value *given[MOST_PORTS], *results[MOST_PORTS];
    size_t wanted[MOST_PORTS];
    for (size_t i = 0; i < ports->input_count; i++) {
        td_tensor tensor = make_input(&ports->inputs[i], inputs);
        run->inputs[i] = tensor.data;
        given[i] = graph_input(&graph, &tensor, NULL);
    }
    for (size_t i = 0; i < ports->output_count; i++)
        wanted[i] = i;
    if (model_add(model, &graph, given, wanted, ports->output_count, results))
        graph_set_outputs(&graph, results, ports->output_count);
    struct plan *plan = graph_compile(&graph, (compile_options){0});
    if (!plan)
        errx(1, "%s", graph.error.message);
    graph_destroy(&graph);
    return plan;
}

void model_run_make(struct model_run *run, const struct model *model, const char *inputs,
                    int threads) {
    *run = (struct model_run){0};
    const struct plan *plan = run->plan = plan_model(run, model, inputs, threads);
    run->packings = allocate_touched(plan->packing_count * sizeof *run->packings, false);
    for (size_t i = 0; i < plan->packing_count; i++)
        run->packings[i].data = allocate_touched(plan->packings[i].bytes, true);
    for (size_t i = 0; i < plan->output_count; i++)
        run->outputs[i] = allocate_touched(td_tensor_bytes(&plan->outputs[i]), false);
    run->execution = (struct execution){plan, run->inputs, run->outputs,
                                        allocate_touched(plan->arena_bytes, true), run->packings};
}

void model_run_free(struct model_run *run) {
    for (size_t i = 0; i < MOST_PORTS; i++) {
        free((void *)run->inputs[i]);
        free(run->outputs[i]);
    }
    for (size_t i = 0; i < run->plan->packing_count; i++)
        free(run->packings[i].data);
    free(run->packings);
    free(run->execution.arena);
    plan_destroy(run->plan);
}
