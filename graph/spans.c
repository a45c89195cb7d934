/* Cutting a streamed output into spans. The items of the last phase come in groups, each of which
 * writes consecutive bytes. */
#include "graph/execution.h"
#include "graph/step.h"

static int64_t group_items(const struct step *step) {
    return step->plan->tiles.run ? 1 : step->plan->groups.items;
}

static size_t group_offset(const struct step *step, int64_t group, int64_t group_count) {
    const op_plan *plan = step->plan;
    if (group >= group_count)
        return td_tensor_bytes(&plan->results[0]);
    int64_t start = plan->tiles.run ? group * tile_grain(step)
                                    : plan->groups.start(step->planned->state, group);
    return (size_t)start * td_dtype_size(plan->results[0].dtype);
}

output_span plan_span(const struct plan *plan, int64_t first, size_t wanted) {
    const plan_phase_info *last = &plan->phases[plan->phase_count - 1];
    const struct step *step = plan->steps[last->step];
    int64_t size = group_items(step), groups = divide_up(last->items, size);
    size_t offset = group_offset(step, first / size, groups);

    /* A binary search for the last group that ends within `wanted` bytes. */
    int64_t end = first / size + 1;
    for (int64_t most = groups; end < most;) {
        int64_t middle = end + (most - end + 1) / 2;
        if (group_offset(step, middle, groups) - offset <= wanted)
            end = middle;
        else
            most = middle - 1;
    }
    return (output_span){first, smaller(end * size, last->items), offset,
                         group_offset(step, end, groups) - offset};
}
