#include "server/plans/subprogram.h"

#include "server/base/units.h"

#include <string.h>

static size_t result_count(const plan_key *key, const struct program_step *step) {
    if (key->program->gives != GIVES_ALL)
        return MAX(step->named_results, 1);
    if (step->op)
        return schema_result_count(operator_schema(step->op));
    return step->outputs ? step->output_count : model_describe(key->models[0]->model)->output_count;
}

static void note_readers(struct tensor_numbers *numbers) {
    const struct program *program = numbers->key->program;
    size_t *last = numbers->last_readers, end = program->step_count;
    for (size_t step = 0; step < end; step++) {
        for (size_t i = 0; i < program->steps[step].argument_count; i++) {
            const struct argument *argument = &program->steps[step].arguments[i];
            for (size_t k = 0; k < argument->tensor_count; k++)
                last[tensor_number(numbers, argument->tensors[k])] = step;
        }
    }
    for (const struct named_result *store = program->stores.first; store; store = store->next)
        last[tensor_number(numbers, store->source)] = end;
    for (size_t i = 0; i < program->output_count; i++)
        last[tensor_number(numbers, program->outputs[i].source)] = end;
    for (size_t i = numbers->firsts[0]; program->gives == GIVES_ALL && i < numbers->count; i++)
        last[i] = end;
    if (program->gives == GIVES_TENSOR)
        last[tensor_number(numbers, program->result)] = end;
}

bool number_tensors(struct tensor_numbers *numbers, const plan_key *key, struct arena *arena,
                    td_error *error) {
    const struct program *program = key->program;
    *numbers = (struct tensor_numbers){
        key, program->operand_count,
        take_for_planning(arena, program->step_count + 1, sizeof(size_t), error)};
    if (!numbers->firsts)
        return false;
    numbers->firsts[0] = numbers->count;
    for (size_t i = 0; i < program->step_count; i++)
        numbers->firsts[i + 1] = numbers->count += result_count(key, &program->steps[i]);
    const struct operand **strided = numbers->strided =
        take_for_planning(arena, numbers->count, sizeof(struct operand *), error);
    size_t *tables = take_for_planning(arena, numbers->count, 3 * sizeof(size_t), error);
    if (!strided || !tables)
        return false;
    numbers->last_readers = tables;
    numbers->operands = tables + numbers->count;
    numbers->places = tables + 2 * numbers->count;
    for (const struct operand *operand = program->operands; operand; operand = operand->next)
        *strided++ = operand->strided ? operand : NULL;
    note_readers(numbers);
    return true;
}

struct splitter {
    struct tensor_numbers *numbers;
    struct program *part;
    td_error *error;
};

/* What earlier steps have given is an operand of the part. */
static bool translate(const struct splitter *splitter, reference *source) {
    struct tensor_numbers *numbers = splitter->numbers;
    struct program *part = splitter->part;
    if (source->step != AN_OPERAND && source->step >= part->first_step) {
        source->step -= part->first_step;
        return true;
    }
    size_t number = tensor_number(numbers, *source);
    if (!numbers->places[number]) {
        struct operand operand = {TENSOR_HEAD, .strided = numbers->strided[number]};
        if (operand.strided)
            operand.view = numbers->strided[number]->view;
        if (!program_add_operand(part, &operand, source, splitter->error))
            return false;
        numbers->operands[source->index] = number;
        numbers->places[number] = part->operand_count;
    }
    *source = (reference){AN_OPERAND, numbers->places[number] - 1};
    return true;
}

static void *copy_items(const struct splitter *splitter, const void *items, size_t count,
                        size_t size) {
    void *copy = program_take(splitter->part, count, size, splitter->error);
    return copy && count > 0 ? memcpy(copy, items, count * size) : copy;
}

static bool translate_step(const struct splitter *splitter, struct program_step *step) {
    splitter->part->model_count += !step->op;
    if (!(step->arguments =
              copy_items(splitter, step->arguments, step->argument_count, sizeof *step->arguments)))
        return false;
    for (size_t i = 0; i < step->argument_count; i++) {
        struct argument *argument = &step->arguments[i];
        if (!argument->tensors)
            continue;
        if (!(argument->tensors = copy_items(splitter, argument->tensors, argument->tensor_count,
                                             sizeof(reference))))
            return false;
        for (size_t k = 0; k < argument->tensor_count; k++) {
            if (!translate(splitter, &argument->tensors[k]))
                return false;
        }
    }
    return true;
}

static bool give_blocks(const struct splitter *splitter, const reference *outputs, size_t count) {
    struct program *part = splitter->part;
    part->options.delivery = DELIVER_BLOCKS;
    part->gives = GIVES_OUTPUTS;
    part->outputs = program_take(part, count, sizeof *part->outputs, splitter->error);
    for (; part->outputs && part->output_count < count; part->output_count++)
        part->outputs[part->output_count].source = outputs[part->output_count];
    return part->outputs;
}

static bool give_results(const struct splitter *splitter) {
    const plan_key *key = splitter->numbers->key;
    const struct program *whole = key->program;
    struct program *part = splitter->part;
    bool gives_all = whole->gives == GIVES_ALL;
    part->gives = gives_all ? GIVES_OUTPUTS : whole->gives;
    part->result = whole->result;
    part->result_store = whole->result_store;
    part->output_count = gives_all ? result_count(key, whole->steps) : whole->output_count;
    if (!(part->outputs =
              program_take(part, part->output_count, sizeof *part->outputs, splitter->error)))
        return false;
    for (size_t i = 0; i < part->output_count; i++)
        part->outputs[i] = (struct named_result){
            result_name(key, i), gives_all ? (reference){0, i} : whole->outputs[i].source};
    for (const struct named_result *store = whole->stores.first; store; store = store->next) {
        reference source = store->source;
        if (!translate(splitter, &source) ||
            !program_add_store(part, store->name, source, splitter->error))
            return false;
    }
    return part->gives != GIVES_TENSOR || translate(splitter, &part->result);
}

static bool fill_part(const struct splitter *splitter, size_t end, const reference *outputs,
                      size_t output_count) {
    struct program *part = splitter->part;
    size_t count = end - part->first_step;
    if (!(part->steps = copy_items(splitter, part->whole->steps + part->first_step, count,
                                   sizeof *part->steps)))
        return false;
    for (; part->step_count < count; part->step_count++) {
        if (!translate_step(splitter, &part->steps[part->step_count]))
            return false;
    }
    if (!(outputs ? give_blocks(splitter, outputs, output_count) : give_results(splitter)))
        return false;
    for (size_t i = 0; i < part->output_count; i++) {
        if (!translate(splitter, &part->outputs[i].source))
            return false;
    }
    return program_sign(part, splitter->error);
}

struct program *program_of_steps(struct tensor_numbers *numbers, size_t first, size_t end,
                                 const reference *outputs, size_t output_count, td_error *error) {
    struct program *whole = numbers->key->program, *part = program_new(&whole->options, error);
    if (!part)
        return NULL;
    part->whole = program_retain(whole);
    part->first_step = first;
    part->is_run = whole->is_run;
    bool is_filled =
        fill_part(&(struct splitter){numbers, part, error}, end, outputs, output_count);
    for (size_t i = 0; i < part->operand_count; i++)
        numbers->places[numbers->operands[i]] = 0;
    if (is_filled)
        return part;
    program_release(part);
    return NULL;
}

struct program *program_of_piece(const struct program *whole, size_t step,
                                 const struct model *piece, const size_t *wanted, size_t count,
                                 td_error *error) {
    struct program *part = program_new(&whole->options, error);
    if (!part)
        return NULL;
    const struct splitter splitter = {NULL, part, error};
    part->options.delivery = DELIVER_BLOCKS;
    part->gives = GIVES_ALL;
    part->first_step = step;
    part->piece =
        (struct program_piece){piece, model_describe(piece)->inputs,
                               copy_items(&splitter, wanted, count, sizeof *wanted), count};
    bool is_filled =
        part->piece.wanted && (part->steps = program_take(part, 1, sizeof *part->steps, error));
    for (size_t i = 0; is_filled && i < model_describe(piece)->input_count; i++)
        is_filled =
            program_add_operand(part, &(struct operand){TENSOR_HEAD}, &(reference){0}, error);
    part->step_count = part->model_count = 1;
    if (is_filled && program_sign(part, error))
        return part;
    program_release(part);
    return NULL;
}
