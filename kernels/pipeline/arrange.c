/* From a list of planned steps to a list of phases, with an address for every tensor. */
#include "kernels/pipeline/steps.h"

void pipeline_keep(pipeline *line, size_t index) {
    line->steps[index].kept = true;
}

bool pipeline_form(const pipeline *line, size_t index, derived_form *form) {
    const step *self = &line->steps[index];
    const td_tensor *source = self->plan.packed.source;
    if (!source)
        return false;
    for (int i = 0; i < self->use_count; i++) {
        if (self->uses[i].tensor == source)
            return false;
    }
    *form = (derived_form){source->data, self->plan.packed.key, (size_t)self->plan.packed.bytes};
    return true;
}

void pipeline_keep_form(pipeline *line, size_t index, void *memory, bool filled) {
    step *self = &line->steps[index];
    self->form = memory;
    self->form_kept = true;
    self->form_filled = filled;
}

static void find_last_uses(pipeline *line) {
    for (size_t index = 0; index < line->count; index++) {
        step *self = &line->steps[index];
        self->result.last_use = self->work.last_use = index;
        for (int i = 0; i < self->use_count; i++)
            line->steps[self->uses[i].step].result.last_use = index;
    }
}

static void add_stage(pipeline *line, size_t index, int number) {
    line->stages[line->stage_count++] = (stage){index, number};
}

static void list_stages(pipeline *line) {
    for (size_t index = 0; index < line->count; index++) {
        const step *self = &line->steps[index];
        if (index > 0 && self[-1].joint == JOINT_RECTIFIED)
            continue;
        for (int number = self->form_filled; number < self->plan.phase_count; number++)
            add_stage(line, index, number);
        if (self->plan.tiles.run && self->joint != JOINT_FUSED)
            add_stage(line, index, STAGE_TILES);
    }
    if (td_tensor_count(pipeline_result(line, line->count - 1)) == 0)
        add_stage(line, line->count - 1, STAGE_NOTHING);
}

size_t pipeline_arrange(pipeline *line) {
    pipeline_keep(line, line->count - 1);
    find_last_uses(line);
    join_steps(line);
    list_stages(line);
    return lay_out_arena(line);
}

void pipeline_place(pipeline *line, size_t index, void *data) {
    line->steps[index].plan.results[0].data = data;
}

/* Kernels may offset and copy from an empty tensor by 0, which C does not allow on NULL. */
static void *address_of(const block *piece, void *arena) {
    static _Alignas(PIPELINE_ALIGNMENT) char nothing;
    return piece->bytes ? (char *)arena + piece->offset : &nothing;
}

void pipeline_start(pipeline *line, void *arena) {
    for (size_t index = 0; index < line->count; index++) {
        step *self = &line->steps[index];
        if (!self->plan.results[0].data)
            self->plan.results[0].data = address_of(&self->result, arena);
        self->workspace = address_of(&self->work, arena);
        if (!self->form_kept)
            self->form =
                (char *)self->workspace + round_up(self->plan.workspace_bytes, PIPELINE_ALIGNMENT);
        for (int i = 0; i < self->use_count; i++)
            self->uses[i].tensor->data = line->steps[self->uses[i].step].plan.results[0].data;
        for (size_t i = 0; i < self->plan.input_count; i++)
            self->inputs[i] = self->fields[i]->data;
    }
}
