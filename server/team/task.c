#include "server/team/task.h"

#include "server/base/units.h"

#include <math.h>
#include <uv.h>

/* By the kernels' estimates, which may be several times off. */
#define PHASE_NS 100.0       /* to go from one phase to the next */
#define LEAST_LANE_NS 3e3    /* less is not worth moving its data to another core */
#define LEAST_CLAIM_NS 1.5e3 /* less is mostly the cost of claiming */
#define MOST_CLAIM_NS 1e5    /* bounds the wait for a turn, a cancellation or a poll */

void task_rewind(task *work) {
    work->phase = 0;
    atomic_init(&work->stopped, false);
    atomic_init(&work->failed, false);
}

void task_init(task *work, const pipeline *line, lane *lanes, int threads) {
    work->line = line;
    work->span = (result_span){0};
    work->span_data = NULL;
    work->lanes = lanes;
    work->lane_room = threads;
    task_rewind(work);
    work->estimate_ns = 0;
    for (size_t i = 0; i < pipeline_phase_count(line); i++) {
        phase_size size = pipeline_phase(line, i);
        work->estimate_ns += PHASE_NS + (double)size.items * size.item_ns;
    }
}

static bool is_in_span(const task *work) {
    return work->span_data && work->phase + 1 == pipeline_phase_count(work->line);
}

static void run_items(task *work, int64_t first, int64_t last, void *scratch) {
    pipeline_slice slice = {.phase = work->phase, .first = first, .last = last, .scratch = scratch};
    if (is_in_span(work)) {
        slice.span_data = work->span_data;
        slice.span_offset = work->span.offset;
    }
    td_error error;
    if (pipeline_run(work->line, &slice, &error))
        return;
    if (!atomic_exchange(&work->failed, true))
        work->error = error;
    task_stop(work);
}

void task_run_alone(task *work, void *scratch) {
    for (; work->phase < pipeline_phase_count(work->line); work->phase++) {
        int64_t items = pipeline_phase(work->line, work->phase).items;
        if (items > 0)
            run_items(work, 0, items, scratch);
        if (work->failed)
            return;
    }
}

static int64_t items_in(double nanoseconds, double item_ns) {
    return (int64_t)ceil(nanoseconds / fmax(item_ns, 0.01));
}

static void fill_lanes(task *work, int64_t first, int64_t items, double item_ns) {
    int64_t lanes = MAX(1, MIN(work->lane_room, items / items_in(LEAST_LANE_NS, item_ns)));
    for (int64_t i = 0; i < lanes; i++) {
        atomic_store_explicit(&work->lanes[i].next, first + items * i / lanes,
                              memory_order_relaxed);
        work->lanes[i].end = first + items * (i + 1) / lanes;
    }
    work->lane_count = (int)lanes;
    work->least_claim = items_in(LEAST_CLAIM_NS, item_ns);
    work->most_claim = items_in(MOST_CLAIM_NS, item_ns);
}

bool task_open_phase(task *work) {
    for (; work->phase < pipeline_phase_count(work->line); work->phase++) {
        phase_size size = pipeline_phase(work->line, work->phase);
        int64_t first = is_in_span(work) ? work->span.first : 0;
        int64_t last = is_in_span(work) ? work->span.last : size.items;
        if (first < last) {
            fill_lanes(work, first, last - first, size.item_ns);
            return true;
        }
    }
    return false;
}

/* Takes half of what is left, so that claims shrink, and threads finish together. The order of
 * memory comes from the lock that threads take between phases. */
static bool claim(const task *work, lane *from, int64_t *first, int64_t *last) {
    *first = atomic_load_explicit(&from->next, memory_order_relaxed);
    while (*first < from->end) {
        int64_t left = from->end - *first;
        *last = *first + MIN(left, MAX(work->least_claim, MIN(left / 2, work->most_claim)));
        if (atomic_compare_exchange_weak_explicit(&from->next, first, *last, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    }
    return false;
}

bool task_work(task *work, int thread, void *scratch, uint64_t until_ns) {
    for (int i = 0; i < work->lane_count; i++) {
        lane *from = &work->lanes[(thread + i) % work->lane_count];
        int64_t first, last;
        while (!work->stopped && claim(work, from, &first, &last)) {
            run_items(work, first, last, scratch);
            if (uv_hrtime() >= until_ns)
                return true;
        }
    }
    return false;
}

void task_stop(task *work) {
    work->stopped = true;
}
