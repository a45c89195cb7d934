/* The phases of an arranged pipeline: their sizes, their spans, and running them. */
#include "kernels/pipeline/steps.h"

#include <assert.h>

size_t pipeline_phase_count(const pipeline *line) {
    return line->stage_count;
}

phase_size pipeline_phase(const pipeline *line, size_t index) {
    stage at = line->stages[index];
    const op_plan *plan = &line->steps[at.step].plan;
    if (at.phase == STAGE_NOTHING)
        return (phase_size){0, 1, at.step};
    if (at.phase != STAGE_TILES)
        return (phase_size){plan->phases[at.phase].items, plan->phases[at.phase].item_ns, at.step};
    tile_items items = tile_items_of(line, at.step);
    int64_t count = divide_up(td_tensor_count(&plan->results[0]), items.grain);
    return (phase_size){count, items.item_ns, at.step};
}

/* The last phase, as groups of items that write consecutive bytes. */
typedef struct {
    const step *writer;
    int64_t items, group_items;
    int64_t grain; /* the cells in every group, where they are tiles */
} grouping;

static size_t group_offset(const grouping *groups, int64_t group) {
    const op_plan *plan = &groups->writer->plan;
    if (group * groups->group_items >= groups->items)
        return td_tensor_bytes(&plan->results[0]);
    int64_t cell =
        groups->grain ? group * groups->grain : plan->groups.start(groups->writer->state, group);
    return (size_t)cell * td_dtype_size(plan->results[0].dtype);
}

result_span pipeline_span(const pipeline *line, int64_t first, size_t wanted) {
    stage at = line->stages[line->stage_count - 1];
    grouping groups = {&line->steps[at.step], pipeline_phase(line, line->stage_count - 1).items, 1,
                       0};
    if (at.phase == STAGE_TILES)
        groups.grain = tile_items_of(line, at.step).grain;
    else if (at.phase != STAGE_NOTHING)
        groups.group_items = groups.writer->plan.groups.items;
    assert(groups.group_items > 0);

    size_t offset = group_offset(&groups, first / groups.group_items);
    int64_t end = first / groups.group_items + 1,
            most = divide_up(groups.items, groups.group_items);
    while (end < most) {
        int64_t middle = end + (most - end + 1) / 2;
        if (group_offset(&groups, middle) - offset <= wanted)
            end = middle;
        else
            most = middle - 1;
    }
    int64_t last = smaller(end * groups.group_items, groups.items);
    return (result_span){first, last, offset, group_offset(&groups, end) - offset};
}

bool pipeline_run(const pipeline *line, const pipeline_slice *slice, td_error *error) {
    if (slice->first >= slice->last)
        return true;
    stage at = line->stages[slice->phase];
    const step *self = &line->steps[at.step];
    const td_tensor *output = &self[self->joint == JOINT_RECTIFIED].plan.results[0];
    view strides = view_row_major(output);
    struct work work = {
        .phase = at.phase,
        .first = slice->first,
        .last = slice->last,
        .output = slice->span_data ? slice->span_data : output->data,
        .inputs = self->inputs,
        .output_strides = strides.strides,
        .output_start = (int64_t)(slice->span_offset / td_dtype_size(output->dtype)),
        .workspace = self->workspace,
        .packed = self->form,
        .scratch = slice->scratch,
        .error = error,
    };
    error->code = TD_OK;
    if (at.phase == STAGE_TILES)
        run_tiles(line, at.step, &work);
    else
        self->plan.phases[at.phase].run(self->state, &work);
    return error->code == TD_OK;
}
