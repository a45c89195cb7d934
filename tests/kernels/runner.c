#include "tests/kernels/runner.h"

#include "kernels/pipeline/steps.h"
#include "tests/kernels/tensors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NOT_A_NUMBER = 0xff, MOST_STEPS = 128, POISONED_SCRATCH_BYTES = 128 << 10 };

typedef struct {
    run_manner manner;
    size_t pens_used;
    void *forms[MOST_STEPS];
    size_t step_of_call[MOST_STEPS];
    void *scratch;
} trial;

/* Memory between two pages that fault. Trials share them, since mapping is slow. */
typedef struct {
    char *start;
    size_t bytes;
} pen;

static pen pens[MOST_STEPS * (MAX_TENSOR_ARGS + 1) + 8];

static void widen(pen *room, size_t bytes) {
    size_t page = (size_t)getpagesize();
    if (room->start && room->bytes >= bytes)
        return;
    if (room->start)
        munmap(room->start - page, room->bytes + 2 * page);
    room->bytes = (bytes + page - 1) / page * page;
    char *start = mmap(NULL, room->bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(start != MAP_FAILED);
    room->start = start + page;
    assert_int_equal(mprotect(room->start, room->bytes, PROT_READ | PROT_WRITE), 0);
}

/* `alignment` is 1 for a tensor, which the manner may then misalign. */
static void *guarded(trial *run, size_t bytes, size_t alignment) {
    pen *room = &pens[run->pens_used++];
    widen(room, bytes + 1);
    size_t offset = run->manner == RUN_STREAMED && alignment == 1;
    if (run->manner == RUN_SCATTERED)
        offset = (room->bytes - bytes) / alignment * alignment;
    return memset(room->start + offset, NOT_A_NUMBER, bytes);
}

static void *poisoned_scratch(void) {
    static pen room;
    widen(&room, PIPELINE_SCRATCH_BYTES);
    return memset(room.start, NOT_A_NUMBER, POISONED_SCRATCH_BYTES);
}

static void prepare_value(trial *run, pipeline *line, attribute *given) {
    if (given->kind == ATTRIBUTE_RESULT)
        given->step = run->step_of_call[given->step];
    if (given->kind != ATTRIBUTE_TENSOR || !given->tensor.data)
        return;
    size_t bytes = td_tensor_bytes(&given->tensor);
    given->tensor.data = memcpy(guarded(run, bytes, 1), given->tensor.data, bytes);
    if (run->manner == RUN_CHAINED) {
        pipeline_add_copy(line, given);
        *given = (attribute){ATTRIBUTE_RESULT, .step = line->count - 1};
    }
}

static bool add_guarded(trial *run, pipeline *line, call added, bool streamed, td_error *error) {
    for (size_t i = 0; i < added.count; i++)
        prepare_value(run, line, &added.args[i].value);
    return add_call(line, &added, streamed, error);
}

static void vary_step(trial *run, pipeline *line, size_t index) {
    tiling *tiles = &line->steps[index].plan.tiles;
    if (run->manner == RUN_SCATTERED && tiles->run) {
        int64_t unit = random_chance(0.5) ? tiles->columns : 1;
        int64_t least = tiles->planes * tiles->rows * tiles->columns / unit / 40;
        tiles->grain = unit * (least + random_between(1, unit == 1 ? 70 : 3));
    }
    derived_form form;
    if (run->manner == RUN_CACHED && pipeline_form(line, index, &form)) {
        bool is_filled = run->forms[index] != NULL;
        if (!is_filled)
            run->forms[index] = guarded(run, form.bytes, PIPELINE_ALIGNMENT);
        pipeline_keep_form(line, index, run->forms[index], is_filled);
    }
}

static bool run_slice(trial *run, const pipeline *line, pipeline_slice slice, td_error *error) {
    slice.scratch = run->scratch;
    if (run->manner != RUN_SCATTERED)
        return pipeline_run(line, &slice, error);
    for (int64_t first = slice.first, longest = slice.last / 20 + 2; slice.last > first;) {
        slice.first = larger(first, slice.last - random_between(1, longest));
        if (!pipeline_run(line, &slice, error))
            return false;
        slice.last = slice.first;
    }
    return true;
}

/* Each span goes to the same buffer, with bytes on both sides that must stay as they are. */
static bool run_spans(trial *run, const pipeline *line, td_tensor result, td_error *error) {
    enum { MARGIN = 128 };
    size_t number = pipeline_phase_count(line) - 1, total = td_tensor_bytes(&result), done = 0;
    unsigned char *buffer = (unsigned char *)guarded(run, total + MARGIN + MARGIN, 1) + MARGIN;
    for (int64_t first = 0; first < pipeline_phase(line, number).items;) {
        result_span span = pipeline_span(line, first, 0);
        assert_true(span.offset == done && span.last > first && span.bytes <= PIPELINE_SPAN_BYTES);
        memset(buffer, NOT_A_NUMBER, span.bytes + MARGIN);
        pipeline_slice slice = {number, first, span.last, NULL, buffer, span.offset};
        if (!run_slice(run, line, slice, error))
            return false;
        for (size_t i = 0; i < MARGIN; i++)
            assert_true(((buffer - MARGIN)[i] & buffer[span.bytes + i]) == NOT_A_NUMBER);
        memcpy((char *)result.data + done, buffer, span.bytes);
        done += span.bytes;
        first = span.last;
    }
    assert_int_equal(done, total);
    return true;
}

static bool run_planned(trial *run, pipeline *line, td_tensor *result, td_error *error) {
    bool streamed = run->manner == RUN_STREAMED;
    const td_tensor *planned = pipeline_result(line, line->count - 1);
    *result = zeros(planned->dtype, shape_of(*planned));
    void *arena = guarded(run, pipeline_arrange(line), PIPELINE_ALIGNMENT);
    void *placed = streamed ? NULL : guarded(run, td_tensor_bytes(result), 1);
    if (placed)
        pipeline_place(line, line->count - 1, placed);
    pipeline_start(line, arena);

    for (size_t number = 0; number < pipeline_phase_count(line) - streamed; number++) {
        pipeline_slice slice = {number, 0, pipeline_phase(line, number).items};
        if (!run_slice(run, line, slice, error))
            return false;
    }
    if (!placed)
        return run_spans(run, line, *result, error);
    memcpy(result->data, placed, td_tensor_bytes(result));
    return true;
}

static bool run_once(trial *run, const call *calls, size_t count, isa set, td_tensor *result,
                     td_error *error) {
    size_t room = count * (1 + MAX_TENSOR_ARGS);
    pipeline *line =
        pipeline_init(guarded(run, pipeline_bytes(room), PIPELINE_ALIGNMENT), room, set);
    for (size_t i = 0; i < count; i++) {
        if (!add_guarded(run, line, calls[i], run->manner == RUN_STREAMED && i + 1 == count, error))
            return false;
        run->step_of_call[i] = line->count - 1;
        vary_step(run, line, line->count - 1);
    }
    return run_planned(run, line, result, error);
}

static bool has_forms(const trial *run, size_t count) {
    while (count > 0 && !run->forms[count - 1])
        count--;
    return count > 0;
}

bool run_calls(const call *calls, size_t count, isa set, run_manner manner, td_tensor *result,
               td_error *error) {
    assert_true(count <= MOST_STEPS / 2);
    trial run = {manner, .scratch = poisoned_scratch()};
    return run_once(&run, calls, count, set, result, error) &&
           (!has_forms(&run, count) || run_once(&run, calls, count, set, result, error));
}
