#include "tests/bench/workload.h"

#include "kernels/counts.h"

#include <err.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, SLICE_NS = 100000, MOST_THREADS = 1024 };

typedef struct {
    step_call call;
    attribute values[MAX_ARGS];
    const void *weight;
    void *form;
} parsed_step;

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

static td_tensor parse_tensor(workload *work, char *text) {
    attribute shape = parse_numbers(work, strsep(&text, ":"), "x");
    td_tensor tensor = {TD_FLOAT32, (int)shape.list.count};
    for (int i = 0; i < tensor.rank; i++)
        tensor.shape[i] = llrint(shape.list.items[i]);
    td_error error;
    require(!text || td_dtype_parse(td_text_of(text), &tensor.dtype, &error), &error);
    require(td_tensor_check(&tensor, &error), &error);
    tensor.data = add_buffer(work, td_tensor_bytes(&tensor), false);
    work->moved_bytes += td_tensor_bytes(&tensor);
    randomise(&tensor);
    return tensor;
}

/* A word that is no boolean goes as text, for the operator to refuse. */
static attribute parse_value(workload *work, const arg_spec *spec, char *word) {
    if (spec->type == ARG_TENSOR)
        return (attribute){ATTRIBUTE_TENSOR, .tensor = parse_tensor(work, word)};
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        return (attribute){ATTRIBUTE_BOOL, .flag = *word == 't'};
    if (spec->type == ARG_BOOL || spec->type == ARG_CHOICE || spec->type == ARG_DTYPE)
        return (attribute){ATTRIBUTE_TEXT, .text = td_text_of(word)};
    attribute numbers = parse_numbers(work, word, ",");
    return numbers.list.count == 1 ? attribute_of_double(numbers.list.items[0]) : numbers;
}

static void parse_argument(workload *work, parsed_step *step, char *word) {
    td_error error;
    char *name = strsep(&word, "=");
    const schema *known = operator_schema(step->call.op);
    size_t place;
    require(schema_place(known, td_text_of(name), step->call.given, &place, &error), &error);
    if (!word)
        errx(1, "%s: expected KEY=VALUE", name);
    step->values[place] = parse_value(work, &known->args[place], word);
    step->call.given[place] = &step->values[place];
    if (strcmp(name, "weight") == 0)
        step->weight = step->values[place].tensor.data;
}

/* Takes the words up to the next `then`. */
static void parse_step(workload *work, parsed_step *step, size_t index, char **text) {
    char *word = strsep(text, " ");
    step->call = (step_call){operator_find(td_text_of(word))};
    if (!step->call.op)
        errx(1, "there is no operator %s", word);
    if (index > 0) {
        step->values[0] = (attribute){ATTRIBUTE_RESULT, .step = index - 1};
        step->call.given[0] = &step->values[0];
    }
    while ((word = strsep(text, " ")) && strcmp(word, "then") != 0)
        parse_argument(work, step, word);
}

static void build(workload *work, parsed_step *steps, size_t count, isa set) {
    work->line = pipeline_init(add_buffer(work, pipeline_bytes(count), false), count, set);
    for (size_t i = 0; i < count; i++) {
        td_error error;
        require(pipeline_add(work->line, &steps[i].call, &error), &error);
        derived_form form;
        if (pipeline_form(work->line, i, &form) && form.source == steps[i].weight) {
            bool filled = steps[i].form != NULL;
            if (!filled)
                steps[i].form = add_buffer(work, form.bytes, true);
            pipeline_keep_form(work->line, i, steps[i].form, filled);
        }
    }
    void *arena = add_buffer(work, pipeline_arrange(work->line), true);
    size_t result_bytes = td_tensor_bytes(pipeline_result(work->line, count - 1));
    pipeline_place(work->line, count - 1, add_buffer(work, result_bytes, false));
    pipeline_start(work->line, arena);
    workload_run(work, 1);
}

void workload_make(workload *work, const char *calls, isa set) {
    *work = (workload){0};
    char *text = memcpy(add_buffer(work, strlen(calls) + 1, false), calls, strlen(calls) + 1);
    parsed_step steps[MOST_STEPS] = {0};
    size_t count = 0;
    for (; text; count++) {
        if (count == MOST_STEPS)
            errx(1, "a workload has up to %d steps", MOST_STEPS);
        parse_step(work, &steps[count], count, &text);
    }
    /* The first build fills the forms, and the second uses them. */
    build(work, steps, count, set);
    build(work, steps, count, set);
    work->moved_bytes += td_tensor_bytes(pipeline_result(work->line, count - 1));
}

static void run_share(const pipeline *line, size_t number, int thread, int threads) {
    static void *scratches[MOST_THREADS];
    if (!scratches[thread])
        scratches[thread] = allocate_touched(PIPELINE_SCRATCH_BYTES, true);
    phase_size size = pipeline_phase(line, number);
    int64_t end = size.items * (thread + 1) / threads;
    int64_t items = larger((int64_t)(SLICE_NS / size.item_ns), 1);
    td_error error;
    for (int64_t first = size.items * thread / threads; first < end; first += items) {
        pipeline_slice slice = {number, first, smaller(first + items, end), scratches[thread]};
        require(pipeline_run(line, &slice, &error), &error);
    }
}

void workload_run(const workload *work, int threads) {
#pragma omp parallel num_threads((int)smaller(threads, MOST_THREADS))
    for (size_t number = 0; number < pipeline_phase_count(work->line); number++) {
        run_share(work->line, number, omp_get_thread_num(), omp_get_num_threads());
#pragma omp barrier
    }
}

void workload_free(workload *work) {
    while (work->buffer_count > 0)
        free(work->buffers[--work->buffer_count]);
}
