#include "server/plans/planning.h"

#include "server/base/units.h"

/* So long may the loop thread spend on a plan, and on folding and packing within that. */
#define RESHAPE_NS 1.5e6
#define RESHAPE_FOLDING_NS 3e5

/* Of one program and model. A second is needed where a length is 1, or happens to equal another. */
enum { MOST_TEMPLATES = 8 };

static struct loaded_model *model_of(const struct cached_plan *cached) {
    return cached->key.models[0];
}

/* The newest come first. */
static struct cached_plan *next_template(const struct cached_plan *cached, const list *link) {
    for (const list *end = &model_of(cached)->templates; (link = link->previous) != end;) {
        struct cached_plan *base = CONTAINER_OF(link, struct cached_plan, template_link);
        if (!base->template_is_busy &&
            td_text_compare(base->key.program->signature, cached->key.program->signature) == 0)
            return base;
    }
    return NULL;
}

static struct cached_plan *first_template(const struct cached_plan *cached) {
    return next_template(cached, &model_of(cached)->templates);
}

/* A template whose constants plans still use is only unlisted, and planning_clear frees it. */
static void drop_template(struct cached_plan *cached) {
    list_remove(&cached->template_link);
    if (cached->template_users > 0)
        return;
    model_template_destroy(cached->template);
    cached->template = NULL;
}

static void add_template(struct cached_plan *cached) {
    list_append(&model_of(cached)->templates, &cached->template_link);
    struct cached_plan *oldest = first_template(cached);
    for (int i = 0; oldest && i < MOST_TEMPLATES; i++)
        oldest = next_template(cached, &oldest->template_link);
    if (oldest)
        drop_template(oldest);
}

/* Its memory is blocks of the budget, which an earlier plan has usually left in the cache. So a new
 * length meets no page fault. */
bool planning_reshape(struct cached_plan *cached) {
    uint64_t start_ns = uv_hrtime();
    for (struct cached_plan *base = first_template(cached), *next; base; base = next) {
        if ((double)(uv_hrtime() - start_ns) + model_template_ns(base->template) > RESHAPE_NS)
            return false;
        base->template_users++;
        cached->plan = model_template_plan(base->template, cached->key.tensors,
                                           &cached->cache->registry->budget->blocks,
                                           (planning_limits){.longest_ns = RESHAPE_FOLDING_NS});
        if (cached->plan) {
            list_append(&model_of(cached)->templates, &base->template_link);
            cached->base = base;
            return true;
        }
        next = next_template(cached, &base->template_link);
        cached_plan_release_template(base);
    }
    return false;
}

/* A packing lies in its model's heap, so either heap may be the one that is too small. */
static void explain_failure(struct cached_plan *cached) {
    heap_explain(&cached->heap, "the plan for these shapes", &cached->error);
    heap_explain(&model_of(cached)->heap, "the plan for these shapes", &cached->error);
}

static void run_planning(uv_work_t *work) {
    struct cached_plan *cached = CONTAINER_OF(work, struct cached_plan, work);
    struct allocator *allocator = &cached->heap.allocator;
    planning_limits limits = {&cached->stopped};
    if (cached->base)
        cached->made =
            model_template_plan(cached->base->template, cached->key.tensors, allocator, limits);
    cached->is_reshaped = cached->made;
    if (!cached->made)
        cached->made = build_plan(&cached->key, allocator, cached->cache->registry->isa, limits,
                                  &cached->template, &cached->error);
    if (!cached->made)
        explain_failure(cached);
}

static void finish(struct cached_plan *cached) {
    list_remove(&cached->queue_link);
    cached->is_pending = false;
    cached->cache->pending_count--;
    cached->done(cached);
    cached_plan_release(cached);
}

static void start_next(struct loaded_model *loaded);

static void after_planning(uv_work_t *work, int status) {
    (void)status;
    struct cached_plan *cached = CONTAINER_OF(work, struct cached_plan, work);
    struct loaded_model *loaded = loaded_model_retain(model_of(cached));
    if (cached->base)
        cached->base->template_is_busy = false;
    if (!cached->is_reshaped) {
        cached_plan_release_template(cached->base);
        cached->base = NULL;
    }
    if (cached->template)
        add_template(cached);
    cached->plan = cached->made;
    heap_set_neighbour(&loaded->heap, NULL);
    finish(cached);
    start_next(loaded);
    loaded_model_release(loaded);
}

static void start_next(struct loaded_model *loaded) {
    if (list_is_empty(&loaded->pending_plans))
        return;
    struct cached_plan *cached =
        CONTAINER_OF(loaded->pending_plans.next, struct cached_plan, queue_link);
    if (cached->has_thread)
        return;
    cached->has_thread = true;
    if ((cached->base = first_template(cached))) {
        cached->base->template_users++;
        cached->base->template_is_busy = true;
    }
    heap_set_neighbour(&cached->heap, &loaded->heap);
    heap_set_neighbour(&loaded->heap, &cached->heap);
    background_start(cached->cache->registry->loop, &cached->work, run_planning, after_planning);
}

void planning_start(struct cached_plan *cached, void (*done)(struct cached_plan *cached)) {
    cached->is_pending = true;
    cached->done = done;
    cached->cache->pending_count++;
    list_append(&model_of(cached)->pending_plans, &cached_plan_retain(cached)->queue_link);
    start_next(model_of(cached));
}

void planning_stop(struct cached_plan *cached) {
    cached->stopped = true;
    if (cached->has_thread)
        return;
    td_error_set(&cached->error, TD_CANCELLED, "planning was cancelled");
    finish(cached);
}

void planning_clear(struct cached_plan *cached) {
    drop_template(cached);
    heap_destroy(&cached->heap);
    cached_plan_release_template(cached->base);
}
