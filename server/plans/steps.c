/* Decodes the steps of a `run`, and the names that they give their results. */
#include "server/base/units.h"
#include "server/memory/store.h"
#include "server/plans/decoder.h"

#include <search.h>

struct named_result *decoder_add_result(struct decoder *decoder, result_list *results, td_text name,
                                        reference source) {
    struct named_result *result = decoder_take(decoder, 1, sizeof *result);
    if (!result)
        return NULL;
    *result = (struct named_result){name, source};
    if (results) {
        *(results->last ? &results->last->next : &results->first) = result;
        results->last = result;
        results->count++;
    }
    return result;
}

/* Reads an `as` or a `store`, and enters its names in the tree of those that are taken. */
static bool name_results(struct decoder *decoder, const msgpack_object *object, const char *key,
                         result_list *results, void **taken) {
    struct program *program = decoder->program;
    struct program_step *step = &program->steps[program->step_count];
    msgpack_object_array items = {1, (msgpack_object *)object};
    if (object->type == MSGPACK_OBJECT_ARRAY &&
        !decoder_read_list(object, key, "names", &items, decoder->error))
        return false;
    step->named_results = MAX(step->named_results, items.size);
    for (size_t i = 0; i < items.size; i++) {
        td_text name;
        struct named_result *result, **found;
        if (items.ptr[i].type == MSGPACK_OBJECT_NIL)
            continue;
        if (!decoder_read_name(decoder, &items.ptr[i], key, &name) ||
            !(result =
                  decoder_add_result(decoder, results, name, (reference){program->step_count, i})))
            return false;
        if (!(found = tsearch(result, taken, compare_texts)))
            return decoder_lacks_memory(decoder->error);
        if (*found != result)
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "%s: an earlier %s has the name %s",
                           key, (*found)->source.step == program->step_count ? "result" : "step",
                           td_quote(name).string);
    }
    return true;
}

static bool read_call(struct decoder *decoder, const msgpack_object *op_name,
                      const msgpack_object *args, struct program_step *step) {
    td_text name;
    if (!td_read_text(op_name, &name))
        return td_fail(decoder->error, TD_INVALID_ARGUMENT,
                       "op: expected an operator's name, got %s", td_object_kind(op_name));
    if (td_text_is(name, "infer"))
        return decoder_read_model(decoder, args, step);
    const operator_row *op = operator_find(name);
    if (!op || !operator_is_public(op))
        return td_fail(decoder->error, TD_UNKNOWN_METHOD, "there is no operator %s",
                       td_quote(name).string);
    return decoder_read_operator(decoder, op, args, step);
}

static bool read_step(struct decoder *decoder, const msgpack_object *object) {
    enum { OP, ARGS, AS, STORE, COUNT };
    static const char *const keys[] = {"op", "args", "as", "store", NULL};
    const msgpack_object *fields[COUNT];
    struct program *program = decoder->program;
    return decode_fields(object, "a step", keys, fields, decoder->error) &&
           read_call(decoder, fields[OP], fields[ARGS], &program->steps[program->step_count]) &&
           (!fields[AS] || name_results(decoder, fields[AS], "as", NULL, &decoder->labels)) &&
           (!fields[STORE] ||
            name_results(decoder, fields[STORE], "store", &program->stores, &decoder->store_names));
}

bool decoder_read_steps(struct decoder *decoder, const msgpack_object *object) {
    struct program *program = decoder->program;
    if (!object || object->type != MSGPACK_OBJECT_ARRAY)
        return td_fail(decoder->error, TD_INVALID_ARGUMENT, "steps: expected a list, got %s",
                       td_object_kind(object));
    msgpack_object_array steps = object->via.array;
    if (steps.size == 0 || steps.size > MAX_STEPS)
        return td_fail(decoder->error, steps.size ? TD_TOO_LARGE : TD_INVALID_ARGUMENT,
                       "steps: expected 1 to %d, got %u", MAX_STEPS, steps.size);
    if (!(program->steps = decoder_take(decoder, steps.size, sizeof *program->steps)))
        return false;
    for (; program->step_count < steps.size; program->step_count++) {
        if (!read_step(decoder, &steps.ptr[program->step_count]))
            return program_blame(program, program->step_count, decoder->error);
    }
    program->result = (reference){program->step_count - 1, 0};
    return true;
}

bool decoder_read_outputs(struct decoder *decoder, const msgpack_object *object) {
    msgpack_object_array items;
    if (!decoder_read_list(object, "outputs", "names", &items, decoder->error))
        return false;
    struct program *program = decoder->program;
    if (!(program->outputs = decoder_take(decoder, items.size, sizeof(struct named_result *))))
        return false;
    program->gives = GIVES_OUTPUTS;
    for (size_t i = 0; i < items.size; i++) {
        td_text name;
        if (!decode_name(&items.ptr[i], "outputs", &name, decoder->error))
            return false;
        struct named_result **label = tfind(&name, &decoder->labels, compare_texts);
        if (!label || (*label)->is_output)
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "outputs: %s is %s",
                           td_quote(name).string, label ? "given twice" : "the as of no step");
        (*label)->is_output = true;
        program->outputs[program->output_count++] = *label;
    }
    return true;
}
