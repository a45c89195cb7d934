#include "server/threads/task.h"

#include "server/base/units.h"

#include <math.h>
#include <uv.h>

/* By the kernels' estimates, which may be several times off. */
#define PHASE_NS 100.0       /* to go from one phase to the next */
#define LEAST_LANE_NS 3e3    /* less is not worth moving its data to another core */
#define LEAST_CLAIM_NS 1.5e3 /* less is mostly the cost of claiming */
#define MOST_CLAIM_NS 1e5    /* bounds the wait for a turn, a cancellation or a poll */

void task_rewind(struct task *task) {
    task->phase = 0;
    atomic_init(&task->stopped, false);
    atomic_init(&task->failed, false);
}

void task_init(struct task *task, const pipeline *line, struct work_range *ranges, int threads) {
    task->line = line;
    task->span = (result_span){0};
    task->span_data = NULL;
    task->ranges = ranges;
    task->range_room = threads;
    task_rewind(task);
    task->estimate_ns = 0;
    for (size_t i = 0; i < pipeline_phase_count(line); i++) {
        phase_size size = pipeline_phase(line, i);
        task->estimate_ns += PHASE_NS + (double)size.items * size.item_ns;
    }
}

static bool is_in_span(const struct task *task) {
    return task->span_data && task->phase + 1 == pipeline_phase_count(task->line);
}

static void run_items(struct task *task, int64_t first, int64_t last, void *scratch) {
    pipeline_slice slice = {.phase = task->phase, .first = first, .last = last, .scratch = scratch};
    if (is_in_span(task)) {
        slice.span_data = task->span_data;
        slice.span_offset = task->span.offset;
    }
    td_error error;
    if (pipeline_run(task->line, &slice, &error))
        return;
    if (!atomic_exchange(&task->failed, true))
        task->error = error;
    task_stop(task);
}

void task_run_alone(struct task *task, void *scratch) {
    for (; task->phase < pipeline_phase_count(task->line); task->phase++) {
        int64_t items = pipeline_phase(task->line, task->phase).items;
        if (items > 0)
            run_items(task, 0, items, scratch);
        if (task->failed)
            return;
    }
}

static int64_t items_in(double nanoseconds, double item_ns) {
    return (int64_t)ceil(nanoseconds / fmax(item_ns, 0.01));
}

static void fill_lanes(struct task *task, int64_t first, int64_t items, double item_ns) {
    int64_t ranges = MAX(1, MIN(task->range_room, items / items_in(LEAST_LANE_NS, item_ns)));
    for (int64_t i = 0; i < ranges; i++) {
        atomic_store_explicit(&task->ranges[i].next, first + items * i / ranges,
                              memory_order_relaxed);
        task->ranges[i].end = first + items * (i + 1) / ranges;
    }
    task->range_count = (int)ranges;
    task->least_claim = items_in(LEAST_CLAIM_NS, item_ns);
    task->most_claim = items_in(MOST_CLAIM_NS, item_ns);
}

bool task_open_phase(struct task *task) {
    for (; task->phase < pipeline_phase_count(task->line); task->phase++) {
        phase_size size = pipeline_phase(task->line, task->phase);
        int64_t first = is_in_span(task) ? task->span.first : 0;
        int64_t last = is_in_span(task) ? task->span.last : size.items;
        if (first < last) {
            fill_lanes(task, first, last - first, size.item_ns);
            return true;
        }
    }
    return false;
}

/* Takes half of what is left, so that claims shrink, and threads finish together. The order of
 * memory comes from the lock that threads take between phases. */
static bool claim(const struct task *task, struct work_range *from, int64_t *first, int64_t *last) {
    *first = atomic_load_explicit(&from->next, memory_order_relaxed);
    while (*first < from->end) {
        int64_t left = from->end - *first;
        *last = *first + MIN(left, MAX(task->least_claim, MIN(left / 2, task->most_claim)));
        if (atomic_compare_exchange_weak_explicit(&from->next, first, *last, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    }
    return false;
}

bool task_work(struct task *task, int thread, void *scratch, uint64_t until_ns) {
    for (int i = 0; i < task->range_count; i++) {
        struct work_range *from = &task->ranges[(thread + i) % task->range_count];
        int64_t first, last;
        while (!task->stopped && claim(task, from, &first, &last)) {
            run_items(task, first, last, scratch);
            if (uv_hrtime() >= until_ns)
                return true;
        }
    }
    return false;
}

void task_stop(struct task *task) {
    task->stopped = true;
}
