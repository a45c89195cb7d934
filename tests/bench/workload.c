#include "tests/bench/workload.h"

#include "kernels/counts.h"

#include <err.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_STEPS = 16, HUGE_PAGE = 2 << 20, SLICE_NS = 100000, MOST_THREADS = 1024 };

typedef struct {
    step_call call;
    value values[MAX_ARGS];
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

static bool parse_tensor(workload *work, char *text, td_tensor *tensor, td_error *error) {
    *tensor = (td_tensor){TD_FLOAT32};
    do
        tensor->shape[tensor->rank++] = strtoll(text, &text, 10);
    while (*text == 'x' && tensor->rank < TD_MAX_RANK && text++);
    if ((*text == ':' && !td_dtype_parse(td_text_of(text + 1), &tensor->dtype, error)) ||
        !td_tensor_check(tensor, error))
        return false;
    tensor->data = add_buffer(work, td_tensor_bytes(tensor), false);
    work->moved_bytes += td_tensor_bytes(tensor);
    randomise(tensor);
    return true;
}

static value parse_numbers(char *text) {
    value list = {VALUE_LIST};
    do
        list.list.items[list.list.count++] = strtod(text, &text);
    while (*text == ',' && list.list.count < TD_MAX_RANK && text++);
    return list.list.count == 1 ? value_of_double(list.list.items[0]) : list;
}

static bool parse_argument(workload *work, parsed_step *step, char *word, td_error *error) {
    char *name = strsep(&word, "=");
    const schema *known = operator_schema(step->call.op);
    size_t place;
    if (!schema_place(known, td_text_of(name), step->call.given, &place, error))
        return false;
    if (!word)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected KEY=VALUE", name);

    const arg_spec *spec = &known->args[place];
    value *given = &step->values[place];
    step->call.given[place] = given;
    *given = (value){VALUE_TENSOR};
    if (spec->type == ARG_BOOL)
        *given = (value){VALUE_BOOL, .flag = strcmp(word, "true") == 0};
    else if (spec->type == ARG_CHOICE || spec->type == ARG_DTYPE)
        *given = (value){VALUE_TEXT, .text = td_text_of(word)};
    else if (spec->type != ARG_TENSOR)
        *given = parse_numbers(word);
    else if (!parse_tensor(work, word, &given->tensor, error))
        return false;
    if (strcmp(name, "weight") == 0)
        step->weight = given->tensor.data;
    return true;
}

/* Takes the words up to the next `then`. */
static bool parse_step(workload *work, parsed_step *step, size_t index, char **text,
                       td_error *error) {
    char *word = strsep(text, " ");
    step->call = (step_call){operator_find(td_text_of(word))};
    if (!step->call.op)
        return td_fail(error, TD_UNKNOWN_METHOD, "there is no operator %s", word);
    if (index > 0) {
        step->values[0] = (value){VALUE_RESULT, .step = index - 1};
        step->call.given[0] = &step->values[0];
    }
    while ((word = strsep(text, " ")) && strcmp(word, "then") != 0) {
        if (!parse_argument(work, step, word, error))
            return false;
    }
    return true;
}

static bool build(workload *work, parsed_step *steps, size_t count, isa set, td_error *error) {
    work->line = pipeline_init(add_buffer(work, pipeline_bytes(count), false), count, set);
    for (size_t i = 0; i < count; i++) {
        if (!pipeline_add(work->line, &steps[i].call, error))
            return false;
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
    return true;
}

bool workload_make(workload *work, const char *calls, isa set, td_error *error) {
    *work = (workload){0};
    char *text = strcpy(add_buffer(work, strlen(calls) + 1, false), calls); // NOLINT: sized above
    parsed_step steps[MOST_STEPS] = {0};
    size_t count = 0;
    for (; text && count < MOST_STEPS; count++) {
        if (!parse_step(work, &steps[count], count, &text, error))
            return false;
    }
    /* The first build fills the forms, and the second uses them. */
    for (int pass = 0; pass < 2; pass++) {
        if (!build(work, steps, count, set, error))
            return false;
    }
    work->moved_bytes += td_tensor_bytes(pipeline_result(work->line, count - 1));
    return true;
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
        if (!pipeline_run(line, &slice, &error))
            errx(1, "%s", error.message);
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
