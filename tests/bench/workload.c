#include "tests/bench/workload.h"

#include "graph/compile.h"
#include "graph/fold.h"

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
static void *add_buffer(workload *work, size_t bytes, bool daemons_own) {
    return work->buffers[work->buffer_count++] = allocate_touched(bytes, daemons_own);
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
static attribute parse_numbers(workload *work, char *text, const char *separator) {
    double *items = add_buffer(work, TD_MAX_RANK * sizeof *items, false);
    attribute list = {ATTRIBUTE_LIST, .list.items = items};
    for (char *item, *end; (item = strsep(&text, separator));) {
        double number = strtod(item, &end);
        if (end == item || *end || list.list.count == TD_MAX_RANK)
            errx(1, "expected one of up to %d numbers, got \"%s\"", TD_MAX_RANK, item);
        items[list.list.count++] = number;
    }
    return list;
}

static struct value *parse_tensor(workload *work, struct graph *graph, char *text, bool is_weight) {
    attribute shape = parse_numbers(work, strsep(&text, ":"), "x");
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
    tensor.data = add_buffer(work, td_tensor_bytes(&tensor), false);
    work->moved_bytes += td_tensor_bytes(&tensor);
    randomise(&tensor);
    if (is_packed) {
        graph->fold_bytes = SIZE_MAX;
        return graph_op(graph, "pack_matrix", ARGS(WITH_VALUE("b", graph_literal(graph, &tensor))));
    }
    if (is_weight)
        return graph_literal(graph, &tensor);
    work->inputs[graph->input_count] = tensor.data;
    return graph_input(graph, &tensor, is_nhwc ? view_channels_last(&tensor).strides : NULL);
}

/* A word that is no boolean goes as text, for the operator to refuse. */
static attribute parse_attribute(workload *work, const arg_spec *spec, char *word) {
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        return (attribute){ATTRIBUTE_BOOL, .flag = *word == 't'};
    if (spec->type == ARG_BOOL || spec->type == ARG_CHOICE || spec->type == ARG_DTYPE)
        return (attribute){ATTRIBUTE_TEXT, .text = td_text_of(word)};
    attribute numbers = parse_numbers(work, word, ",");
    return numbers.list.count == 1 ? attribute_of_double(numbers.list.items[0]) : numbers;
}

static void parse_argument(workload *work, struct graph *graph, const schema *known, node_arg *args,
                           char *word) {
    td_error error;
    char *name = strsep(&word, "=");
    size_t place;
    require(schema_place(known, td_text_of(name), (const attribute *[MAX_ARGS]){0}, &place, &error),
            &error);
    if (!word)
        errx(1, "%s: expected KEY=VALUE", name);
    args[place] = (node_arg){td_text_of(name)};
    if (known->args[place].type == ARG_TENSOR)
        args[place].value = parse_tensor(work, graph, word, strcmp(name, "weight") == 0);
    else
        args[place].attribute = parse_attribute(work, &known->args[place], word);
}

/* Takes the words up to the next `then`. The previous result is the first argument. */
static struct value *parse_step(workload *work, struct graph *graph, struct value *previous,
                                char **text) {
    char *word = strsep(text, " ");
    const operator_row *op = operator_find(td_text_of(word));
    if (!op)
        errx(1, "there is no operator %s", word);
    const schema *known = operator_schema(op);
    node_arg args[MAX_ARGS] = {WITH_VALUE(known->args[0].name, previous)};
    while ((word = strsep(text, " ")) && strcmp(word, "then") != 0) {
        if (strcmp(word, "in_model") == 0)
            graph->origin.in_model = true;
        else
            parse_argument(work, graph, known, args, word);
    }
    struct node *node = graph_add(graph, op, args, known->count);
    require(node, &graph->error);
    return node->results[0];
}

void workload_make(workload *work, const char *calls, isa set) {
    *work = (workload){0};
    char *text = memcpy(add_buffer(work, strlen(calls) + 1, false), calls, strlen(calls) + 1);
    struct graph graph;
    graph_init(&graph, &heap_allocator, set);
    struct value *result = NULL;
    for (size_t count = 0; text; count++) {
        if (count == MOST_STEPS)
            errx(1, "a workload has up to %d steps", MOST_STEPS);
        result = parse_step(work, &graph, result, &text);
    }
    graph_set_outputs(&graph, &result, 1);
    struct plan *plan = work->plan = graph_compile(&graph, (compile_options){0});
    require(plan, &graph.error);
    graph_destroy(&graph);

    for (size_t i = 0; i < plan->packing_count; i++)
        work->packings[i].data = add_buffer(work, plan->packings[i].bytes, true);
    work->output = add_buffer(work, td_tensor_bytes(&plan->outputs[0]), false);
    work->moved_bytes += td_tensor_bytes(&plan->outputs[0]);
    work->execution = (struct execution){plan, work->inputs, &work->output,
                                         add_buffer(work, plan->arena_bytes, true), work->packings};
    workload_run(work, 1);
}

static void run_share(const workload *work, size_t phase, int thread, int threads) {
    static void *scratches[MOST_THREADS];
    if (!scratches[thread])
        scratches[thread] = allocate_touched(PLAN_SCRATCH_BYTES, true);
    const plan_phase_info *info = &work->plan->phases[phase];
    int64_t end = info->items * (thread + 1) / threads;
    int64_t items = larger((int64_t)(SLICE_NS / info->item_ns), 1);
    td_error error;
    for (int64_t first = info->items * thread / threads; first < end; first += items) {
        execution_slice slice = {phase, first, smaller(first + items, end), scratches[thread]};
        require(execution_run(&work->execution, &slice, &error), &error);
    }
}

void workload_run(const workload *work, int threads) {
#pragma omp parallel num_threads((int)smaller(threads, MOST_THREADS))
    for (size_t phase = 0; phase < work->plan->phase_count; phase++) {
        run_share(work, phase, omp_get_thread_num(), omp_get_num_threads());
#pragma omp barrier
    }
}

void workload_free(workload *work) {
    plan_destroy(work->plan);
    while (work->buffer_count > 0)
        free(work->buffers[--work->buffer_count]);
}
