/* From a list of steps to the phases that an execution runs. */
#include "graph/planner/builder.h"

/* A plane's way through all the fused steps is one item, and items must stay short. */
#define LONGEST_FUSED_NS 5e5

/* A guess at the time from one phase to the next. */
#define PHASE_NS 100.0

static double plane_ns(const struct step *step) {
    return (double)plane_elements(step) * step->plan->tiles.element_ns;
}

static double fused_plane_ns(const struct step *last) {
    double sum = plane_ns(last);
    for (const struct step *step = last->first_fused; step != last; step = step->next)
        sum += plane_ns(step);
    return sum;
}

/* A step with phases before its tiles may read its sources in those, and then needs them whole. */
static bool is_planewise(const struct step *step) {
    return (step->planned->op->traits & PLANEWISE) && step->plan->tiles.run &&
           step->plan->phase_count == 0;
}

static bool is_whole_source(const struct step *step, size_t input) {
    for (int i = 0; i < MAX_TILE_SOURCES; i++) {
        const td_tensor *source = step->plan->tiles.sources[i];
        if (source && step->planned->sources[i] == input)
            return td_tensor_bytes(source) == step->inputs[input].buffer->bytes;
    }
    return false;
}

/* Whether the next step alone reads this one's result, and only plane by plane. */
static bool feeds_planes(const struct step *step) {
    const struct buffer *buffer = step->results[0].buffer;
    const struct step *next = step->next;
    if (buffer->storage != IN_ARENA || buffer->first_use != step || buffer->last_use != next ||
        buffer->bytes != td_tensor_bytes(&step->plan->results[0]))
        return false;
    for (size_t i = 0; i < next->plan->input_count; i++) {
        if (next->inputs[i].buffer == buffer && !is_whole_source(next, i))
            return false;
    }
    return true;
}

static void fuse_planes(struct step *step) {
    double chain_ns = 0;
    for (struct step *next; step && (next = step->next); step = next) {
        chain_ns = (step->first_fused == step ? 0 : chain_ns) + plane_ns(step);
        if (is_planewise(step) && is_planewise(next) && feeds_planes(step) &&
            step->origin.relaxed_order == next->origin.relaxed_order &&
            step->plan->tiles.planes == next->plan->tiles.planes &&
            plane_bytes(step) <= FUSED_PLANE_BYTES && plane_bytes(next) <= GROUP_BYTES &&
            chain_ns + plane_ns(next) <= LONGEST_FUSED_NS) {
            step->results[0].buffer->storage = IN_SCRATCH;
            next->first_fused = step->first_fused;
        }
    }
}

static void add_phase(struct plan *plan, const struct step *step, int number, int round,
                      int64_t items, double item_ns) {
    plan->phases[plan->phase_count++] =
        (plan_phase_info){items, item_ns, step->index, step->origin.step, number, round};
    plan->estimate_ns += PHASE_NS + (double)items * item_ns;
}

static void add_phases(struct plan *plan, const struct step *step) {
    const op_plan *own = step->plan;
    for (int i = step->first_phase; i < own->phase_count; i++) {
        for (int round = 0; round < own->phases[i].rounds; round++)
            add_phase(plan, step, i, round, own->phases[i].items, own->phases[i].item_ns);
    }
    if (!own->tiles.run || step_is_fused(step))
        return;
    int64_t grain = tile_grain(step);
    add_phase(plan, step, PHASE_TILES, 0, divide_up(td_tensor_count(&own->results[0]), grain),
              step->first_fused == step ? (double)grain * own->tiles.element_ns
                                        : fused_plane_ns(step));
}

static step_summary summarize(const struct step *step) {
    step_summary summary = {step->planned->op->name, step->origin.label, step->plan->results[0],
                            step->plan->flops};
    summary.bytes = (double)td_tensor_bytes(&summary.result);
    for (size_t i = 0; i < step->plan->input_count; i++) {
        const struct buffer *buffer = step->inputs[i].buffer;
        if (buffer)
            summary.bytes += (double)smaller(
                (int64_t)td_tensor_bytes(&step->plan->inputs[i].tensor), (int64_t)buffer->bytes);
    }
    return summary;
}

void schedule_steps(struct plan_builder *builder) {
    struct plan *plan = builder->plan;
    size_t most_phases = 0;
    for (const struct step *step = builder->first; step; step = step->next) {
        most_phases++;
        for (int i = 0; i < step->plan->phase_count; i++)
            most_phases += (size_t)step->plan->phases[i].rounds;
    }
    plan->phases = take_for_plan(builder, most_phases, sizeof *plan->phases);
    plan->summaries = take_for_plan(builder, plan->step_count, sizeof *plan->summaries);
    plan->steps = take_for_plan(builder, plan->step_count, sizeof(struct step *));
    if (!plan->phases || !plan->summaries || !plan->steps)
        return;
    fuse_planes(builder->first);
    plan->arena_bytes = assign_offsets(builder->first);
    for (struct step *step = builder->first; step; step = step->next) {
        plan->steps[step->index] = step;
        plan->summaries[step->index] = summarize(step);
        plan->flops += step->plan->flops;
        add_phases(plan, step);
    }
}
