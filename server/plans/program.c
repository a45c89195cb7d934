#include "server/plans/program.h"

#include "server/plans/decoder.h"
#include "server/plans/signature.h"

#include <search.h>

static bool begin(struct decoder *decoder, const call_options *options,
                  const struct message *message, td_error *error) {
    struct arena arena = {&heap_allocator};
    struct program *program = arena_take(&arena, 1, sizeof *program);
    if (!program)
        return decoder_lacks_memory(error);
    *program = (struct program){.arena = arena, .references = 1, .options = *options};
    *decoder = (struct decoder){program, message->bytes + message->length, &program->operands,
                                .error = error};
    return true;
}

/* A result that is stored is sent inline from there. If the `store` option repeats a name of the
 * steps, it comes later, and wins. */
static bool direct_result(struct decoder *decoder) {
    struct program *program = decoder->program;
    call_options *options = &program->options;
    if (program_gives_map(program))
        return options->delivery == DELIVER_INLINE || options->delivery == DELIVER_OUT ||
               td_fail(decoder->error, TD_INVALID_ARGUMENT,
                       "%s: expected one tensor for a result, and this request gives a map",
                       options->delivery == DELIVER_STREAM ? "stream" : "store");
    if (options->delivery == DELIVER_STORE) {
        program->gives = GIVES_STORED;
        program->result_store = program->stores.count;
        return decoder_keep_text(decoder, &options->store) &&
               decoder_add_result(decoder, &program->stores, options->store, program->result);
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

static void keep_key(void *key) {
    (void)key;
}

static struct program *conclude(struct decoder *decoder, bool is_read) {
    tdestroy(decoder->labels, keep_key);
    tdestroy(decoder->store_names, keep_key);
    if (is_read && direct_result(decoder) &&
        (program_sign(decoder->program) || decoder_lacks_memory(decoder->error)))
        return decoder->program;
    program_release(decoder->program);
    return NULL;
}

struct program *program_of_operator(const operator_row *op, const struct call *call,
                                    const struct message *message, td_error *error) {
    struct decoder decoder;
    if (!begin(&decoder, &call->options, message, error))
        return NULL;
    struct program *program = decoder.program;
    struct program_step *step = program->steps = decoder_take(&decoder, 1, sizeof *step);
    bool is_read = step && (op ? decoder_read_operator(&decoder, op, call->args, step)
                               : decoder_read_model(&decoder, call->args, step));
    program->step_count = 1;
    program->gives = !op || operator_schema(op)->results ? GIVES_ALL : GIVES_TENSOR;
    return conclude(&decoder, is_read);
}

struct program *program_of_infer(const struct call *call, const struct message *message,
                                 td_error *error) {
    return program_of_operator(NULL, call, message, error);
}

struct program *program_of_run(const struct call *call, const struct message *message,
                               td_error *error) {
    enum { STEPS, OUTPUTS, COUNT };
    static const char *const keys[] = {"steps", "outputs", NULL};
    const msgpack_object *fields[COUNT];
    struct decoder decoder;
    if (!decode_fields(call->args, "args", keys, fields, error) ||
        !begin(&decoder, &call->options, message, error))
        return NULL;
    decoder.program->is_run = true;
    return conclude(&decoder,
                    decoder_read_steps(&decoder, fields[STEPS]) &&
                        (!fields[OUTPUTS] || decoder_read_outputs(&decoder, fields[OUTPUTS])));
}

static struct program *program_of_copy(const msgpack_object *tensor, const char *key,
                                       const call_options *options, const struct message *message,
                                       td_error *error) {
    struct decoder decoder;
    if (!begin(&decoder, options, message, error))
        return NULL;
    return conclude(&decoder, decoder_read_tensor(&decoder, tensor, key, &decoder.program->result));
}

struct program *program_of_put(const struct call *call, const struct message *message,
                               td_error *error) {
    enum { NAME, TENSOR, COUNT };
    static const char *const keys[] = {"name", "tensor", NULL};
    const msgpack_object *fields[COUNT];
    call_options options = {.delivery = DELIVER_STORE};
    if (!decode_fields(call->args, "args", keys, fields, error) ||
        !decode_name(fields[NAME], "name", &options.store, error))
        return NULL;
    return program_of_copy(fields[TENSOR], "tensor", &options, message, error);
}

struct program *program_of_get(const struct call *call, const struct message *message,
                               td_error *error) {
    return program_of_copy(td_map_find(call->args, "name"), "name", &call->options, message, error);
}

bool program_blame(const struct program *program, size_t step, td_error *error) {
    if (program->is_run)
        td_error_prefix(error, "step %zu: ", step);
    return false;
}

void program_release(struct program *program) {
    if (program && --program->references == 0) {
        struct arena arena = program->arena;
        arena_free(&arena);
    }
}
