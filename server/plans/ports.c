#include "server/plans/ports.h"

#include "server/base/units.h"

/* Names mostly come in the model's order, so the search starts at `guess`. */
static bool find_port(const model_port *ports, size_t count, td_text name, const char *key,
                      size_t guess, size_t *index, td_error *error) {
    for (size_t i = 0; i < count; i++) {
        *index = (guess + i) % count;
        if (td_text_is(name, ports[*index].name))
            return true;
    }
    td_phrase names = {""};
    for (size_t i = 0; i < count; i++)
        td_list_append(&names, td_quote(td_text_of(ports[i].name)).string);
    return td_fail(error, TD_INVALID_ARGUMENT, "%s: unknown name %s; the model has %s", key,
                   td_quote(name).string, count ? names.string : "none");
}

static bool place_inputs(const struct program_step *step, const struct model *model,
                         tensor_finder tensors, const struct argument **placed, td_error *error) {
    const model_description *description = model_describe(model);
    for (size_t i = 0, index = 0; i < step->argument_count; i++) {
        const struct argument *argument = &step->arguments[i];
        if (!find_port(description->inputs, description->input_count, argument->name, "inputs", i,
                       &index, error))
            return false;
        if (placed[index])
            return td_fail(error, TD_INVALID_ARGUMENT, "inputs: %s is given twice",
                           td_quote(argument->name).string);
        placed[index] = argument;
        if (!model_check_input(model, index, tensors.find(tensors.context, argument->tensors[0]),
                               error))
            return false;
    }
    for (size_t i = 0; i < description->input_count; i++) {
        const model_port *port = &description->inputs[i];
        if (!placed[i])
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "inputs: %s is missing: expected a tensor of %s",
                           td_quote(td_text_of(port->name)).string, td_dtype_name(port->dtype));
    }
    return true;
}

const struct argument **match_inputs(const struct program_step *step, const struct model *model,
                                     tensor_finder tensors, struct arena *arena, td_error *error) {
    const struct argument **placed = take_for_planning(arena, model_describe(model)->input_count,
                                                       sizeof(struct argument *), error);
    return placed && place_inputs(step, model, tensors, placed, error) ? placed : NULL;
}

size_t *match_outputs(const struct program *program, const struct program_step *step,
                      const model_description *description, struct arena *arena, size_t *count,
                      td_error *error) {
    *count = step->outputs ? step->output_count : description->output_count;
    size_t *wanted = take_for_planning(arena, *count, sizeof *wanted, error);
    bool *is_wanted = take_for_planning(arena, description->output_count, sizeof *is_wanted, error);
    if (!wanted || !is_wanted)
        return NULL;
    for (size_t i = 0; i < *count; i++) {
        wanted[i] = i;
        if (!step->outputs)
            continue;
        if (!find_port(description->outputs, description->output_count, step->outputs[i], "outputs",
                       i, &wanted[i], error))
            return NULL;
        if (is_wanted[wanted[i]]) {
            td_error_set(error, TD_INVALID_ARGUMENT, "outputs: %s is given twice",
                         td_quote(step->outputs[i]).string);
            return NULL;
        }
        is_wanted[wanted[i]] = true;
    }
    if (program->is_run)
        *count = MIN(*count, MAX(step->named_results, 1));
    return wanted;
}

bool check_named_results(const struct program *program, const struct program_step *step,
                         size_t count, td_error *error) {
    size_t needed = program->is_run ? MAX(step->named_results, 1) : 0;
    return needed <= count ||
           td_fail(error, TD_INVALID_ARGUMENT, "expected names for %zu results at most, got %zu",
                   count, needed);
}
