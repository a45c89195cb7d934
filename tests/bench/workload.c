#include "tests/bench/workload.h"

#include "graph/compile.h"
#include "graph/emit.h"

#include <err.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, SLICE_NS = 100000, MOST_THREADS = 1024 };

void *allocate_touched(size_t bytes, bool huge_pages) {
    size_t alignment = huge_pages ? HUGE_PAGE : 4096, room = (bytes / alignment + 1) * alignment;
    void *memory = aligned_alloc(alignment, room);
    if (!memory)
        err(1, "%zu bytes", bytes);
    madvise(memory, room, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return memset(memory, 0, room);
}

/* As in the daemon, its own buffers have huge pages, and a client's shared memory has none. */
static void *add_buffer(struct workload *workload, size_t bytes, bool daemons_own) {
    return workload->buffers[workload->buffer_count++] = allocate_touched(bytes, daemons_own);
}

static void randomise(td_tensor *tensor) {
    for (int64_t i = 0, count = td_tensor_count(tensor); i < count; i++) {
        if (tensor->dtype == TD_FLOAT32)
            ((float *)tensor->data)[i] = (float)(drand48() - 0.5);
        else if (tensor->dtype == TD_FLOAT64)
            ((double *)tensor->data)[i] = drand48() - 0.5;
        else if (tensor->dtype == TD_UINT8)
            ((uint8_t *)tensor->data)[i] = (uint8_t)lrand48();
    }
}

static void require(bool fine, const td_error *error) {
    if (!fine)
        errx(1, "%s", error->message);
}

/* Reads numbers with a separator between them. */
static attribute parse_numbers(struct workload *workload, char *text, const char *separator) {
    double *items = add_buffer(workload, TD_MAX_RANK * sizeof *items, false);
    attribute list = {ATTRIBUTE_LIST, .list.items = items};
    for (char *item, *end; (item = strsep(&text, separator));) {
        double number = strtod(item, &end);
        if (end == item || *end || list.list.count == TD_MAX_RANK)
            errx(1, "expected one of up to %d numbers, got \"%s\"", TD_MAX_RANK, item);
        items[list.list.count++] = number;
    }
    return list;
}

static struct value *parse_tensor(struct workload *workload, struct graph *graph, char *text,
                                  bool is_weight) {
    attribute shape = parse_numbers(workload, strsep(&text, ":"), "x");
    td_tensor tensor = {TD_FLOAT32, (int)shape.list.count};
    for (int i = 0; i < tensor.rank; i++)
        tensor.shape[i] = llrint(shape.list.items[i]);
    bool is_nhwc = text && strcmp(text, "nhwc") == 0 && tensor.rank >= 3;
    bool is_packed = text && strcmp(text, "packed") == 0;
    td_error error;
    require(!text || is_nhwc || is_packed ||
                td_dtype_parse(td_text_of(text), &tensor.dtype, &error),
            &error);
    require(td_tensor_check(&tensor, &error), &error);
    tensor.data = add_buffer(workload, td_tensor_bytes(&tensor), false);
    workload->moved_bytes += td_tensor_bytes(&tensor);
    randomise(&tensor);
    if (is_packed) {
        graph->fold_bytes = SIZE_MAX;
        return emit_op(graph, OP_pack_matrix, ARGS(WITH_VALUE("b", graph_literal(graph, &tensor))));
    }
    if (is_weight)
        return graph_literal(graph, &tensor);
    workload->inputs[graph->input_count] = tensor.data;
    return graph_input(graph, &tensor, is_nhwc ? view_channels_last(&tensor).strides : NULL);
}

/* A word that is no boolean goes as text, for the operator to refuse. */
static attribute parse_attribute(struct workload *workload, const arg_spec *spec, char *word) {
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        return (attribute){ATTRIBUTE_BOOL, .flag = *word == 't'};
    if (spec->type == ARG_BOOL || spec->type == ARG_CHOICE || spec->type == ARG_DTYPE)
        return (attribute){ATTRIBUTE_TEXT, .text = td_text_of(word)};
    attribute numbers = parse_numbers(workload, word, ",");
    return numbers.list.count == 1 ? attribute_of_double(numbers.list.items[0]) : numbers;
}

static void parse_argument(struct workload *workload, struct graph *graph, const schema *known,
                           node_arg *args, char *word) {
    td_error error;
    char *name = strsep(&word, "=");
    size_t place;
    require(schema_place(known, td_text_of(name), (const attribute *[MAX_ARGS]){0}, &place, &error),
            &error);
    if (!word)
        errx(1, "%s: expected KEY=VALUE", name);
    args[place] = (node_arg){td_text_of(name)};
    if (known->args[place].type == ARG_TENSOR)
        args[place].value = parse_tensor(workload, graph, word, strcmp(name, "weight") == 0);
    else
        args[place].attribute = parse_attribute(workload, &known->args[place], word);
}

/* Takes the words up to the next `then`. The previous result is the first argument. */
static struct value *parse_step(struct workload *workload, struct graph *graph,
                                struct value *previous, char **text) {
    char *word = strsep(text, " ");
    const operator_row *op = operator_find(td_text_of(word));
    if (!op)
        errx(1, "there is no operator %s", word);
    const schema *known = operator_schema(op);
    node_arg args[MAX_ARGS] = {WITH_VALUE(known->args[0].name, previous)};
    while ((word = strsep(text, " ")) && strcmp(word, "then") != 0) {
        if (strcmp(word, "in_model") == 0)
            graph->origin.relaxed_order = true;
        else
            parse_argument(workload, graph, known, args, word);
    }
    struct node *node = graph_add(graph, op, args, known->count);
    require(node, &graph->error);
    return node->results[0];
}

void workload_make(struct workload *workload, const char *calls, isa set) {
    *workload = (struct workload){0};
    char *text = memcpy(add_buffer(workload, strlen(calls) + 1, false), calls, strlen(calls) + 1);
    struct graph graph;
    graph_init(&graph, &heap_allocator, set);
    struct value *result = NULL;
    for (size_t count = 0; text; count++) {
        if (count == MOST_STEPS)
            errx(1, "a workload has up to %d steps", MOST_STEPS);
        result = parse_step(workload, &graph, result, &text);
    }
    graph_set_outputs(&graph, &result, 1);
    struct plan *plan = workload->plan = graph_compile(&graph, (compile_options){0});
    require(plan, &graph.error);
    graph_destroy(&graph);

    for (size_t i = 0; i < plan->packing_count; i++)
        workload->packings[i].data = add_buffer(workload, plan->packings[i].bytes, true);
    workload->output = add_buffer(workload, td_tensor_bytes(&plan->outputs[0]), false);
    workload->moved_bytes += td_tensor_bytes(&plan->outputs[0]);
    workload->execution =
        (struct execution){plan, workload->inputs, &workload->output,
                           add_buffer(workload, plan->arena_bytes, true), workload->packings};
    workload_run(workload, 1);
}

static void run_share(const struct workload *workload, size_t phase, int thread, int threads) {
    static void *scratches[MOST_THREADS];
    if (!scratches[thread])
        scratches[thread] = allocate_touched(PLAN_SCRATCH_BYTES, true);
    const plan_phase_info *info = &workload->plan->phases[phase];
    int64_t end = info->items * (thread + 1) / threads;
    int64_t items = larger((int64_t)(SLICE_NS / info->item_ns), 1);
    td_error error;
    for (int64_t first = info->items * thread / threads; first < end; first += items) {
        execution_slice slice = {phase, first, smaller(first + items, end), scratches[thread]};
        require(execution_run(&workload->execution, &slice, &error), &error);
    }
}

void workload_run(const struct workload *workload, int threads) {
#pragma omp parallel num_threads((int)smaller(threads, MOST_THREADS))
    for (size_t phase = 0; phase < workload->plan->phase_count; phase++) {
        run_share(workload, phase, omp_get_thread_num(), omp_get_num_threads());
#pragma omp barrier
    }
}

void workload_free(struct workload *workload) {
    plan_destroy(workload->plan);
    while (workload->buffer_count > 0)
        free(workload->buffers[--workload->buffer_count]);
}
