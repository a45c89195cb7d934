#include "server/plans/program.h"

#include "server/base/hash.h"
#include "server/base/units.h"

#include <string.h>

static void *require(void *piece, td_error *error) {
    if (!piece)
        td_error_set(error, TD_OVERLOADED, "no memory to plan the request");
    return piece;
}

struct program *program_new(const call_options *options, td_error *error) {
    struct arena arena = {&heap_allocator};
    struct program *program = require(arena_take(&arena, 1, sizeof *program), error);
    if (program)
        *program = (struct program){.arena = arena, .references = 1, .options = *options};
    return program;
}

void *take_for_planning(struct arena *arena, size_t count, size_t size, td_error *error) {
    return require(arena_take(arena, count, size), error);
}

void *program_take(struct program *program, size_t count, size_t size, td_error *error) {
    return take_for_planning(&program->arena, count, size, error);
}

bool program_copy_text(struct program *program, td_text *text, td_error *error) {
    return (text->bytes =
                require(arena_copy(&program->arena, text->bytes, text->length, 1), error));
}

bool program_add_operand(struct program *program, const struct operand *operand, reference *added,
                         td_error *error) {
    struct operand *copy = program_take(program, 1, sizeof *copy, error);
    if (!copy)
        return false;
    *copy = *operand;
    copy->step = program->step_count;
    *(program->last_operand ? &program->last_operand->next : &program->operands) = copy;
    program->last_operand = copy;
    program->payload_count += copy->kind == TENSOR_INLINE;
    *added = (reference){AN_OPERAND, program->operand_count++};
    return copy->kind != TENSOR_NAMED || program_copy_text(program, &copy->name, error);
}

bool program_add_store(struct program *program, td_text name, reference source, td_error *error) {
    result_list *stores = &program->stores;
    struct named_result *store = program_take(program, 1, sizeof *store, error);
    if (!store)
        return false;
    *store = (struct named_result){name, source};
    *(stores->last ? &stores->last->next : &stores->first) = store;
    stores->last = store;
    stores->count++;
    return true;
}

/* A result that is stored is sent inline from there. If the `store` option repeats a name of the
 * steps, it comes later, and wins. */
static bool direct_result(struct program *program, td_error *error) {
    call_options *options = &program->options;
    if (program_gives_map(program))
        return options->delivery == DELIVER_INLINE || options->delivery == DELIVER_OUT ||
               td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: expected one tensor for a result, and this request gives a map",
                       options->delivery == DELIVER_STREAM ? "stream" : "store");
    if (options->delivery == DELIVER_STORE) {
        program->gives = GIVES_STORED;
        program->result_store = program->stores.count;
        return program_copy_text(program, &options->store, error) &&
               program_add_store(program, options->store, program->result, error);
    }
    size_t index = 0;
    for (const struct named_result *store = program->stores.first;
         store && options->delivery == DELIVER_INLINE; store = store->next, index++) {
        if (store->source.step == program->result.step && store->source.index == 0) {
            program->gives = GIVES_STORED;
            program->result_store = index;
        }
    }
    return true;
}

/* A signature has all of a program that its graph depends on, as bytes to hash and compare. It
 * leaves out where tensors lie, their shapes, and the names of stored tensors and of models. */

/* Without `words`, it only counts. */
struct signer {
    uint64_t *words;
    size_t count;
};

static void put_word(struct signer *signer, uint64_t word) {
    if (signer->words)
        signer->words[signer->count] = word;
    signer->count++;
}

static void put_bytes(struct signer *signer, const void *bytes, size_t length) {
    put_word(signer, length);
    if (signer->words && length > 0)
        memcpy(signer->words + signer->count, bytes, length);
    signer->count += align_up(length, sizeof(uint64_t)) / sizeof(uint64_t);
}

static void put_text(struct signer *signer, td_text text) {
    put_bytes(signer, text.bytes, text.length);
}

static void put_reference(struct signer *signer, reference source) {
    put_word(signer, source.step);
    put_word(signer, source.index);
}

/* An ATTRIBUTE_OTHER is always refused, and so has no plan to share. */
static void put_attribute(struct signer *signer, const attribute *given) {
    put_word(signer, given->kind);
    if (given->kind == ATTRIBUTE_NUMBER) {
        put_bytes(signer, &given->number, sizeof given->number);
        put_word(signer, given->bits);
    } else if (given->kind == ATTRIBUTE_BOOL) {
        put_word(signer, given->flag);
    } else if (given->kind == ATTRIBUTE_TEXT) {
        put_text(signer, given->text);
    } else if (given->kind == ATTRIBUTE_LIST) {
        put_bytes(signer, given->list.items, given->list.count * sizeof(double));
    }
}

static void put_step(struct signer *signer, const struct program_step *step) {
    put_word(signer, (uintptr_t)step->op);
    put_word(signer, step->named_results);
    put_word(signer, step->argument_count);
    for (size_t i = 0; i < step->argument_count; i++) {
        const struct argument *argument = &step->arguments[i];
        put_text(signer, argument->name);
        put_attribute(signer, &argument->attribute);
        put_bytes(signer, argument->tensors, argument->tensor_count * sizeof(reference));
    }
    put_word(signer, step->output_count);
    for (size_t i = 0; i < step->output_count; i++)
        put_text(signer, step->outputs[i]);
}

static void put_program(struct signer *signer, const struct program *program) {
    put_word(signer, program->step_count);
    for (size_t i = 0; i < program->step_count; i++)
        put_step(signer, &program->steps[i]);
    put_word(signer, program->operand_count);
    for (const struct operand *operand = program->operands; operand; operand = operand->next) {
        const view *layout = &operand->view;
        size_t count = operand->strided ? (size_t)layout->tensor.rank : 0;
        put_bytes(signer, layout->strides, count * sizeof *layout->strides);
    }
    put_word(signer, program->stores.count);
    for (const struct named_result *store = program->stores.first; store; store = store->next)
        put_reference(signer, store->source);
    put_word(signer, program->output_count);
    for (size_t i = 0; i < program->output_count; i++) {
        put_text(signer, program->outputs[i].name);
        put_reference(signer, program->outputs[i].source);
    }
    put_word(signer, program->gives);
    put_reference(signer, program->result);
    put_word(signer, program->is_run ? 1 + program->first_step : 0);
    put_word(signer, (uintptr_t)program->piece.model);
    put_bytes(signer, program->piece.wanted, program->piece.count * sizeof(size_t));
    put_word(signer, program->options.delivery == DELIVER_STREAM);
}

bool program_finish(struct program *program, td_error *error) {
    for (const struct program_step *step = program->steps;
         step < program->steps + program->step_count; step++)
        program->has_counted_step |= step->op && (step->op->traits & COUNTED);
    return direct_result(program, error) && program_sign(program, error);
}

bool program_sign(struct program *program, td_error *error) {
    struct signer counter = {0};
    put_program(&counter, program);
    struct signer signer = {program_take(program, counter.count, sizeof(uint64_t), error)};
    if (!signer.words)
        return false;
    put_program(&signer, program);
    program->signature = (td_text){(const char *)signer.words, signer.count * sizeof(uint64_t)};
    for (size_t i = 0; i < signer.count; i++)
        program->hash = hash_add(program->hash, signer.words[i]);
    return true;
}

bool program_blame(const struct program *program, size_t step, td_error *error) {
    if (program->is_run)
        td_error_prefix(error, "step %zu: ", program->first_step + step);
    return false;
}

void program_release(struct program *program) {
    if (!program || --program->references > 0)
        return;
    program_release(program->whole);
    arena_free(&program->arena);
}
