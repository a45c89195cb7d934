#include "server/plans/signature.h"

#include "server/base/hash.h"
#include "server/base/units.h"

#include <string.h>

/* Without `words`, it only counts. */
struct writer {
    uint64_t *words;
    size_t count;
};

static void put_word(struct writer *writer, uint64_t word) {
    if (writer->words)
        writer->words[writer->count] = word;
    writer->count++;
}

static void put_bytes(struct writer *writer, const void *bytes, size_t length) {
    put_word(writer, length);
    if (writer->words && length > 0)
        memcpy(writer->words + writer->count, bytes, length);
    writer->count += align_up(length, sizeof(uint64_t)) / sizeof(uint64_t);
}

static void put_text(struct writer *writer, td_text text) {
    put_bytes(writer, text.bytes, text.length);
}

static void put_reference(struct writer *writer, reference source) {
    put_word(writer, source.step);
    put_word(writer, source.index);
}

/* An ATTRIBUTE_OTHER is always refused, and so has no plan to share. */
static void put_attribute(struct writer *writer, const attribute *given) {
    put_word(writer, given->kind);
    if (given->kind == ATTRIBUTE_NUMBER) {
        put_bytes(writer, &given->number, sizeof given->number);
        put_word(writer, given->bits);
    } else if (given->kind == ATTRIBUTE_BOOL) {
        put_word(writer, given->flag);
    } else if (given->kind == ATTRIBUTE_TEXT) {
        put_text(writer, given->text);
    } else if (given->kind == ATTRIBUTE_LIST) {
        put_bytes(writer, given->list.items, given->list.count * sizeof(double));
    }
}

static void put_step(struct writer *writer, const struct program_step *step) {
    put_word(writer, (uintptr_t)step->op);
    put_word(writer, step->named_results);
    put_word(writer, step->argument_count);
    for (size_t i = 0; i < step->argument_count; i++) {
        const struct argument *argument = &step->arguments[i];
        put_text(writer, argument->name);
        put_attribute(writer, &argument->attribute);
        put_bytes(writer, argument->tensors, argument->tensor_count * sizeof(reference));
    }
    put_word(writer, step->output_count);
    for (size_t i = 0; i < step->output_count; i++)
        put_text(writer, step->outputs[i]);
}

static void put_program(struct writer *writer, const struct program *program) {
    put_word(writer, program->step_count);
    for (size_t i = 0; i < program->step_count; i++)
        put_step(writer, &program->steps[i]);
    put_word(writer, program->operand_count);
    for (const struct operand *operand = program->operands; operand; operand = operand->next) {
        const view *layout = &operand->tensor.view;
        size_t count = operand->tensor.strided ? (size_t)layout->tensor.rank : 0;
        put_bytes(writer, layout->strides, count * sizeof *layout->strides);
    }
    put_word(writer, program->stores.count);
    for (const struct named_result *store = program->stores.first; store; store = store->next)
        put_reference(writer, store->source);
    for (size_t i = 0; i < program->output_count; i++) {
        put_text(writer, program->outputs[i]->name);
        put_reference(writer, program->outputs[i]->source);
    }
    put_word(writer, program->gives);
    put_word(writer, program->is_run);
    put_word(writer, program->options.delivery == DELIVER_STREAM);
}

bool program_sign(struct program *program) {
    struct writer counter = {0};
    put_program(&counter, program);
    struct writer writer = {arena_take(&program->arena, counter.count, sizeof(uint64_t))};
    if (!writer.words)
        return false;
    put_program(&writer, program);
    program->signature = (td_text){(const char *)writer.words, writer.count * sizeof(uint64_t)};
    for (size_t i = 0; i < writer.count; i++)
        program->hash = hash_add(program->hash, writer.words[i]);
    return true;
}
