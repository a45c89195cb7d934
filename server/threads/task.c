#include "server/threads/task.h"

#include "server/base/units.h"
#include "server/threads/claims.h"

#include <sched.h>
#include <uv.h>

/* These are by the kernels' estimates. */
#define PHASE_NS 100.0 /* to go from one phase to the next */
#define UNTIMED_NS 1e4 /* the work between two readings of the clock */

/* At a barrier, a thread that has waited for this long lets others have its processor. */
#define YIELDING_NS (50 * MICROSECOND)

enum {
    PAUSES_BEFORE_STEALING = 16, /* a look at another thread's range costs both a cache miss */
    PAUSES_PER_CLOCK_READING = 128,
};

/* The open phase, as one thread sees it. */
typedef struct {
    claim_rule rule;
    int64_t start, end; /* in the sequence of all items */
    int64_t first_item; /* in the phase's own numbering, which a span does not start at 0 */
    double item_ns;
} open_phase;

double plan_duration_ns(const struct plan *plan) {
    return plan->estimate_ns + PHASE_NS * (double)plan->phase_count;
}

void task_start_at(struct task *task, size_t phase) {
    task->position = (task_position){phase, 0};
    atomic_init(&task->done, 0);
    for (int i = 0; i < task->range_count; i++) {
        atomic_init(&task->ranges[i].next, 0);
        atomic_init(&task->ranges[i].group_done, 0);
    }
}

static bool writes_span(const struct task *task, size_t phase) {
    return task->span_data && phase + 1 == task->execution.plan->phase_count;
}

static range items_of(const struct task *task, size_t phase) {
    return writes_span(task, phase) ? (range){task->span.first, task->span.last}
                                    : (range){0, execution_items(&task->execution, phase)};
}

static void run_items(struct task *task, size_t phase, range items, void *scratch) {
    execution_slice slice = {phase, items.first, items.last, scratch};
    if (writes_span(task, phase)) {
        slice.span_data = task->span_data;
        slice.span_offset = task->span.offset;
    }
    td_error error;
    if (execution_run(&task->execution, &slice, &error))
        return;
    if (!atomic_exchange(&task->failed, true)) {
        task->failed_phase = phase;
        task->error = error;
    }
    task_stop(task);
}

static void note_phase_end(struct task *task, size_t phase) {
    if (task->phase_end_ns)
        task->phase_end_ns[phase] = uv_hrtime();
}

void task_run_alone(struct task *task, void *scratch) {
    for (size_t phase = 0; phase < task->execution.plan->phase_count && !task->failed; phase++) {
        range items = items_of(task, phase);
        if (length_of(items) > 0)
            run_items(task, phase, items, scratch);
        note_phase_end(task, phase);
    }
}

static open_phase open_at(const struct task *task, task_position position) {
    range items = items_of(task, position.phase);
    double item_ns = task->execution.plan->phases[position.phase].item_ns;
    return (open_phase){claim_rule_for(length_of(items), item_ns, task->range_count),
                        position.start, position.start + length_of(items), items.first, item_ns};
}

static bool claim(struct task *task, const open_phase *open, int index, range *claimed) {
    range own = work_range(&open->rule, index);
    int64_t start = open->start + own.first, end = open->start + own.last;
    _Atomic int64_t *next = &task->ranges[index].next;
    bool alone = atomic_load_explicit(&task->workers, memory_order_relaxed) == 1;
    int64_t seen = atomic_load_explicit(next, memory_order_relaxed);
    while ((claimed->first = larger(seen, start)) < end) {
        claimed->last = claimed->first + claim_size(&open->rule, end - claimed->first, alone);
        if (atomic_compare_exchange_weak_explicit(next, &seen, claimed->last, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    }
    return false;
}

/* Extends a claim over those ranges after `index` that are wholly unclaimed, so that the kernel can
 * join their items. Returns the last range that it has. */
static int claim_following(struct task *task, const open_phase *open, int index, range *claimed) {
    for (; index + 1 < open->rule.range_count; index++) {
        range items = work_range(&open->rule, index + 1);
        _Atomic int64_t *next = &task->ranges[index + 1].next;
        int64_t seen = *next, end = open->start + items.last;
        if (claimed->last != open->start + items.first || seen > claimed->last ||
            end - claimed->first > open->rule.most_claim ||
            !atomic_compare_exchange_strong(next, &seen, end))
            break;
        claimed->last = end;
    }
    return index;
}

static bool must_leave(const struct task *task, const struct time_slice *slice) {
    return atomic_load_explicit(&task->stopped, memory_order_relaxed) ||
           atomic_load_explicit(slice->changes, memory_order_relaxed) != slice->seen;
}

static bool time_is_up(struct time_slice *slice, double work_ns) {
    if (slice->until_ns == UINT64_MAX || (slice->untimed_ns += work_ns + PHASE_NS) < UNTIMED_NS)
        return false;
    slice->untimed_ns = 0;
    return uv_hrtime() >= slice->until_ns;
}

/* Counts items of one range as complete. The counts are compared as they were before the addition,
 * since gcc 12 miscompiles `count += atomic_fetch_add(p, count)`. */
static void count_items(struct task *task, size_t phase, const open_phase *open, int index,
                        int64_t count) {
    /* The next phase must not start on what a failed item has left behind. */
    if (count == 0 || atomic_load_explicit(&task->stopped, memory_order_relaxed))
        return;
    if (open->rule.range_count > GROUP_RANGES) {
        _Atomic int64_t *group_done = &task->ranges[index - index % GROUP_RANGES].group_done;
        int64_t all = group_items(&open->rule, index);
        if (atomic_fetch_add(group_done, count) != all - count)
            return;
        atomic_store_explicit(group_done, 0, memory_order_relaxed);
        count = all;
    }
    if (atomic_fetch_add(&task->done, count) == open->end - count)
        note_phase_end(task, phase);
}

/* Works through a range, and only then counts its items as done, since `done` is the one cache
 * line that all threads write. False if the slice is over. */
static bool work_in_range(struct task *task, struct time_slice *slice, const open_phase *open,
                          int index) {
    size_t phase = slice->position.phase;
    int64_t count = 0, shift = open->first_item - open->start;
    int last = index;
    bool goes_on = true;
    for (range claimed; goes_on && claim(task, open, index, &claimed);) {
        count += length_of(claimed);
        if (slice->expects_no_help)
            last = claim_following(task, open, index, &claimed);
        run_items(task, phase, (range){claimed.first + shift, claimed.last + shift},
                  slice->scratch);
        goes_on = !must_leave(task, slice) &&
                  !time_is_up(slice, (double)length_of(claimed) * open->item_ns);
    }
    count_items(task, phase, open, index, count);
    while (++index <= last)
        count_items(task, phase, open, index, length_of(work_range(&open->rule, index)));
    return goes_on;
}

static bool is_complete(const struct task *task, const open_phase *open) {
    return atomic_load_explicit(&task->done, memory_order_acquire) >= open->end;
}

static bool completes_within(const struct task *task, const open_phase *open, int pauses) {
    for (int i = 0; i < pauses && !is_complete(task, open); i++)
        pause_processor();
    return is_complete(task, open);
}

static bool wait_for_others(const struct task *task, const struct time_slice *slice,
                            const open_phase *open, task_status *status) {
    uint64_t since_ns = 0;
    while (!completes_within(task, open, PAUSES_PER_CLOCK_READING)) {
        uint64_t now_ns = uv_hrtime();
        since_ns = since_ns ? since_ns : now_ns;
        *status = now_ns - since_ns >= slice->longest_wait_ns ? TASK_BLOCKED : TASK_GOES_ON;
        if (*status == TASK_BLOCKED || must_leave(task, slice))
            return false;
        if (slice->thread != 0 && now_ns - since_ns >= YIELDING_NS)
            sched_yield();
    }
    return true;
}

/* True once the phase is complete. Otherwise the slice is over, and `status` says why. */
static bool work_in_phase(struct task *task, struct time_slice *slice, const open_phase *open,
                          task_status *status) {
    *status = TASK_GOES_ON;
    int own = slice->thread;
    if (own < open->rule.range_count && !work_in_range(task, slice, open, own))
        return false;
    bool alone = atomic_load_explicit(&task->workers, memory_order_relaxed) == 1;
    if (completes_within(task, open, alone ? 0 : PAUSES_BEFORE_STEALING))
        return true;
    for (int i = 1; i <= open->rule.range_count && !is_complete(task, open); i++) {
        if (!work_in_range(task, slice, open, (own + i) % open->rule.range_count))
            return false;
    }
    return wait_for_others(task, slice, open, status);
}

task_status task_work(struct task *task, struct time_slice *slice) {
    task_position *position = &slice->position;
    task_status status = TASK_GOES_ON;
    while (!task->stopped && position->phase < task->execution.plan->phase_count) {
        /* Threads that gave up on the last phase come back if the pool offers the task anew. */
        if (atomic_load_explicit(&task->parked, memory_order_relaxed))
            return TASK_GOES_ON;
        open_phase open = open_at(task, *position);
        if (open.rule.items > 0 && !work_in_phase(task, slice, &open, &status))
            return task->stopped ? TASK_ENDED : status;
        *position = (task_position){position->phase + 1, open.end};
    }
    return TASK_ENDED;
}

void task_stop(struct task *task) {
    task->stopped = true;
}
