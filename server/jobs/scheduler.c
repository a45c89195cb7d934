#include "server/jobs/scheduler.h"

#include "server/base/units.h"
#include "server/jobs/batch.h"

#define SMALLEST_CLASS_NS 1e5

/* How far into the queue a batch looks for members. */
enum { MOST_CANDIDATES = 256 };

void scheduler_init(struct scheduler *scheduler, struct thread_pool *pool, struct plan_cache *plans,
                    const struct job_context *context) {
    *scheduler = (struct scheduler){.pool = pool, .plans = plans, .batch_context = *context};
    client_queue_init(&scheduler->batch_context.queue);
    list_init(&scheduler->finished);
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        list_init(&scheduler->classes[i].queued);
        list_init(&scheduler->classes[i].running);
    }
}

static struct job *job_at(list *link) {
    return CONTAINER_OF(link, struct job, link);
}

static int size_class_of(const struct job *job) {
    int index = 0;
    double bound_ns = SMALLEST_CLASS_NS;
    for (; index + 1 < SIZE_CLASSES && job_plan(job)->estimate_ns > bound_ns; index++)
        bound_ns *= 4;
    return index;
}

static void enqueue(struct scheduler *scheduler, struct job *job) {
    list *queued = &scheduler->classes[job->size_class].queued, *next = queued;
    while (next->previous != queued && job_at(next->previous)->ticket > job->ticket)
        next = next->previous;
    list_append(next, &job->link); /* The list is circular, so this puts it before `next`. */
    job->state = JOB_QUEUED;
    scheduler->has_news = true;
}

static void finish(struct scheduler *scheduler, struct job *job) {
    job->state = JOB_FINISHED;
    list_append(&scheduler->finished, &job->link);
}

static void hand_to_pool(struct scheduler *scheduler, struct job *job) {
    job->state = JOB_IN_POOL;
    job->started_ns = job->started_ns ? job->started_ns : uv_hrtime();
    pool_submit(scheduler->pool, &job->context->queue, &job->task);
}

void scheduler_submit(struct scheduler *scheduler, struct job *job) {
    if (job->buffers.tables) {
        hand_to_pool(scheduler, job);
        return;
    }
    job->ticket = job->context->last_ticket = MAX(job->context->last_ticket, scheduler->ticket) + 1;
    job->size_class = size_class_of(job);
    enqueue(scheduler, job);
}

static void count_execution(struct scheduler *scheduler, const struct job *job, size_t requests) {
    const struct loaded_model *loaded = job->key.models[0];
    if (job->is_continuation)
        return;
    bool has_samples = loaded->settings.max_batch > 1 && !job->key.program->is_run &&
                       job->key.program->operand_count > 0;
    histogram_add(&loaded->counters->batch_sizes, size_bounds, has_samples ? job_samples(job) : 1);
    scheduler->inferences += job->stays_alone ? 0 : requests;
    scheduler->batches++;
}

void scheduler_run_here(struct scheduler *scheduler, struct job *job) {
    if (job->key.program->model_count > 0)
        count_execution(scheduler, job, 1);
    task_run_alone(&job->task, pool_scratch(scheduler->pool));
}

static void take_slot(struct scheduler *scheduler, struct job *job, size_t requests) {
    struct size_class *size_class = &scheduler->classes[job->size_class];
    list_append(&size_class->running, &job->link);
    size_class->running_count++;
    scheduler->ticket = MAX(scheduler->ticket, job->ticket);
    job->has_slot = true;
    count_execution(scheduler, job, requests);
    hand_to_pool(scheduler, job);
}

static void free_slot(struct scheduler *scheduler, struct job *job) {
    list_remove(&job->link);
    scheduler->classes[job->size_class].running_count--;
    scheduler->has_news = true;
    job->has_slot = false;
}

/* The queued jobs that could share the first one's execution, that one included. */
typedef struct {
    struct job *members[MOST_CANDIDATES];
    size_t count, samples;
} candidates;

static void find_candidates(struct size_class *size_class, size_t wanted, candidates *found) {
    struct job *lead = job_at(size_class->queued.next);
    size_t seen = 0;
    found->count = found->samples = 0;
    LIST_EACH (link, &size_class->queued) {
        struct job *job = job_at(link);
        if (seen++ == MOST_CANDIDATES || found->samples >= wanted)
            break;
        if (batch_admits(lead, job) && found->samples + job_samples(job) <= wanted)
            found->samples += job_samples(found->members[found->count++] = job);
    }
}

static bool start_batch(struct scheduler *scheduler, const candidates *found) {
    struct job *lead = found->members[0];
    struct job *batch =
        batch_new(&scheduler->batch_context, scheduler->plans, lead, found->samples);
    if (!batch || !batch_gather(batch, found->members, found->count)) {
        job_free(batch);
        return false;
    }
    batch->ticket = lead->ticket;
    batch->size_class = lead->size_class;
    take_slot(scheduler, batch, found->count);
    for (size_t i = 0; i < found->count; i++) {
        struct job *member = found->members[i];
        member->state = JOB_MERGED;
        member->batch = batch;
        member->started_ns = batch->started_ns;
        list_append(&batch->members, &member->link);
    }
    return true;
}

static bool runs_model(struct size_class *size_class, const struct loaded_model *loaded) {
    LIST_EACH (link, &size_class->running) {
        if (job_at(link)->key.models[0] == loaded)
            return true;
    }
    return false;
}

/* A job whose memory is refused waits for the executions that are running at that moment, and for
 * no later ones, since there may be no end of those. So requests that hold memory between their
 * jobs never wait for one another. When one of them is refused, the others wait for what it frees.
 */
static bool may_wait_for_memory(struct scheduler *scheduler, struct job *job) {
    job->short_since_ns = job->short_since_ns ? job->short_since_ns : uv_hrtime();
    if (!list_is_empty(&scheduler->finished) &&
        job_at(scheduler->finished.previous)->is_continuation) {
        scheduler->has_news = true;
        return true;
    }
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        LIST_EACH (link, &scheduler->classes[i].running) {
            if (job_at(link)->started_ns <= job->short_since_ns)
                return true;
        }
    }
    return false;
}

/* False if the first job of the class has to wait for one that is running. */
static bool start_first(struct scheduler *scheduler, struct size_class *size_class) {
    struct job *lead = job_at(size_class->queued.next);
    size_t wanted = batch_wanted_samples(lead);
    if (wanted > 0 && wanted > job_samples(lead)) {
        candidates found;
        find_candidates(size_class, wanted, &found);
        /* A second small batch would read the weights again. All cores had better finish the
         * first, while this one grows. */
        if (2 * found.samples < wanted && runs_model(size_class, lead->key.models[0]))
            return false;
        if (found.count > 1 && start_batch(scheduler, &found))
            return true;
    }
    if (job_reserve(lead)) {
        take_slot(scheduler, lead, 1);
    } else if (!may_wait_for_memory(scheduler, lead)) {
        job_fail_for_memory(lead);
        finish(scheduler, lead);
    }
    return lead->state != JOB_QUEUED;
}

void scheduler_dispatch(struct scheduler *scheduler) {
    if (!scheduler->has_news)
        return;
    scheduler->has_news = false;
    for (struct size_class *size_class = scheduler->classes;
         size_class < scheduler->classes + SIZE_CLASSES; size_class++) {
        while (!list_is_empty(&size_class->queued) &&
               size_class->running_count < scheduler->pool->threads &&
               start_first(scheduler, size_class))
            continue;
    }
}

bool scheduler_stop(struct scheduler *scheduler, struct job *job) {
    if (job->state == JOB_IN_POOL) {
        task_stop(&job->task);
        return false;
    }
    list_remove(&job->link);
    if (job->state == JOB_MERGED && list_is_empty(&job->batch->members))
        task_stop(&job->batch->task);
    scheduler->has_news |= job->state == JOB_QUEUED;
    job->state = JOB_IDLE;
    return true;
}

/* Nothing tells whose sample made a batch fail, so each member then runs again, alone. */
static void split_batch(struct scheduler *scheduler, struct job *batch) {
    LIST_EACH (link, &batch->members) {
        struct job *member = job_at(link);
        if (batch->task.failed) {
            job_unreserve(member);
            member->stays_alone = true;
            enqueue(scheduler, member);
        } else {
            batch_scatter(batch, member);
            finish(scheduler, member);
        }
    }
    job_free(batch);
}

struct job *scheduler_collect(struct scheduler *scheduler) {
    for (struct task *task; (task = pool_collect(scheduler->pool));) {
        struct job *job = CONTAINER_OF(task, struct job, task);
        if (job->has_slot)
            free_slot(scheduler, job);
        if (job->owner)
            finish(scheduler, job);
        else
            split_batch(scheduler, job);
    }
    if (list_is_empty(&scheduler->finished))
        return NULL;
    struct job *job = job_at(scheduler->finished.next);
    list_remove(&job->link);
    job->state = JOB_IDLE;
    return job;
}
