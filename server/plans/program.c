#include "server/plans/program.h"

#include "server/base/units.h"
#include "server/memory/store.h"
#include "server/plans/signature.h"

#include <search.h>
#include <string.h>

/* No argument takes so long a text, and a message quotes less of it. */
enum { LONGEST_TEXT_BYTES = 256 };

struct decoder {
    struct program *program;
    const char *message_end;
    struct operand **next_operand;
    void *labels, *store_names; /* search trees of named results */
    td_error *error;
};

_Static_assert(offsetof(struct named_result, name) == 0, "a name alone serves as a key");

static bool lacks_memory(td_error *error) {
    return td_fail(error, TD_OVERLOADED, "no memory to plan the request");
}

static void *take(struct decoder *decoder, size_t count, size_t size) {
    void *piece = arena_take(&decoder->program->arena, count, size);
    if (!piece)
        lacks_memory(decoder->error);
    return piece;
}

/* Points the text at a copy, which ends with a zero byte. */
static bool keep_text(struct decoder *decoder, td_text *text) {
    text->bytes = arena_copy(&decoder->program->arena, text->bytes, text->length, 1);
    return text->bytes || lacks_memory(decoder->error);
}

static bool read_name(struct decoder *decoder, const msgpack_object *object, const char *key,
                      td_text *name) {
    return decode_name(object, key, name, decoder->error) && keep_text(decoder, name);
}

static bool read_list(const msgpack_object *object, const char *key, const char *of,
                      msgpack_object_array *items, td_error *error) {
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected a list of one or more %s, got %s",
                       key, of,
                       object->type == MSGPACK_OBJECT_ARRAY ? "none" : td_object_kind(object));
    *items = object->via.array;
    return true;
}

/* Tensors. */

static bool add_operand(struct decoder *decoder, const struct wire_tensor *tensor, const char *key,
                        reference *found) {
    struct program *program = decoder->program;
    if (tensor->kind == TENSOR_HEAD && !program->options.dry_run)
        return td_fail(decoder->error, TD_INVALID_ARGUMENT,
                       "%s: a tensor needs data, or a region and an offset", key);
    struct operand *operand = take(decoder, 1, sizeof *operand);
    if (!operand)
        return false;
    *operand = (struct operand){.tensor = *tensor, .key = key, .step = program->step_count};
    if (tensor->data.length > 0) {
        operand->data_from_end = (size_t)(decoder->message_end - tensor->data.bytes);
        program->reads_message = true;
    }
    operand->tensor.data.bytes = NULL;
    *decoder->next_operand = operand;
    decoder->next_operand = &operand->next;
    *found = (reference){AN_OPERAND, program->operand_count++};
    return tensor->kind != TENSOR_NAMED || keep_text(decoder, &operand->tensor.name);
}

/* `key` lasts as long as the program. */
static bool read_tensor(struct decoder *decoder, const msgpack_object *object, const char *key,
                        reference *found) {
    struct wire_tensor tensor;
    if (!decode_tensor(object, key, &tensor, decoder->error))
        return false;
    struct named_result **label =
        tensor.kind == TENSOR_NAMED ? tfind(&tensor.name, &decoder->labels, compare_texts) : NULL;
    if (!label)
        return add_operand(decoder, &tensor, key, found);
    *found = (*label)->source;
    return true;
}

static bool read_tensors(struct decoder *decoder, const msgpack_object *objects, size_t count,
                         const char *key, struct argument *argument) {
    if (!(argument->tensors = take(decoder, count, sizeof(reference))))
        return false;
    argument->tensor_count = count;
    for (size_t i = 0; i < count; i++) {
        if (!read_tensor(decoder, &objects[i], key, &argument->tensors[i]))
            return false;
    }
    return true;
}

/* Operators. */

static bool read_attribute(struct decoder *decoder, const msgpack_object *object,
                           attribute *found) {
    double *items = NULL;
    if (object->type == MSGPACK_OBJECT_ARRAY &&
        !(items = take(decoder, object->via.array.size, sizeof *items)))
        return false;
    *found = decode_attribute(object, items);
    if (found->kind != ATTRIBUTE_TEXT)
        return true;
    found->text.length = MIN(found->text.length, LONGEST_TEXT_BYTES);
    return keep_text(decoder, &found->text);
}

static bool is_number(const msgpack_object *object) {
    return object->type != MSGPACK_OBJECT_ARRAY &&
           decode_attribute(object, NULL).kind == ATTRIBUTE_NUMBER;
}

static bool read_argument(struct decoder *decoder, const arg_spec *spec,
                          const msgpack_object *object, struct argument *argument) {
    argument->name = td_text_of(spec->name);
    if (spec->type == ARG_TENSOR && !(spec->broadcasts && is_number(object)))
        return read_tensors(decoder, object, 1, spec->name, argument);
    if (spec->type != ARG_TENSORS)
        return read_attribute(decoder, object, &argument->attribute);
    msgpack_object_array items;
    argument->is_list = true;
    return read_list(object, spec->name, "tensors", &items, decoder->error) &&
           read_tensors(decoder, items.ptr, items.size, spec->name, argument);
}

/* An internal argument is unknown to clients. */
static const arg_spec *find_spec(const schema *known, td_text name, td_error *error) {
    for (const arg_spec *spec = known->args; spec < known->args + known->count; spec++) {
        if (!spec->internal && td_text_is(name, spec->name))
            return spec;
    }
    td_phrase names = {""};
    for (const arg_spec *spec = known->args; spec < known->args + known->count; spec++) {
        if (!spec->internal)
            td_list_append(&names, spec->name);
    }
    td_error_set(error, TD_INVALID_ARGUMENT, "unknown argument %s; expected one of %s",
                 td_quote(name).string, names.string);
    return NULL;
}

static bool read_operator(struct decoder *decoder, const operator_row *op,
                          const msgpack_object *args, struct program_step *step) {
    const schema *known = operator_schema(op);
    bool given[MAX_ARGS] = {false};
    msgpack_object_map map;
    step->op = op;
    if (!decode_map(args, "args", &map, decoder->error) ||
        !(step->arguments = take(decoder, MIN(map.size, known->count), sizeof *step->arguments)))
        return false;
    for (size_t i = 0; i < map.size; i++) {
        td_text name;
        const arg_spec *spec;
        if (!entry_is_present(&map.ptr[i]))
            continue;
        if (!decode_key(&map.ptr[i], &name, decoder->error) ||
            !(spec = find_spec(known, name, decoder->error)))
            return false;
        if (given[spec - known->args])
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "%s is given twice", spec->name);
        given[spec - known->args] = true;
        if (!read_argument(decoder, spec, &map.ptr[i].val,
                           &step->arguments[step->argument_count++]))
            return false;
    }
    return true;
}

/* Models. The names of their inputs and outputs are the file's, of any length. */

static bool read_model_inputs(struct decoder *decoder, const msgpack_object *inputs,
                              struct program_step *step) {
    msgpack_object_map map;
    if (!decode_map(inputs, "inputs", &map, decoder->error) ||
        !(step->arguments = take(decoder, map.size, sizeof *step->arguments)))
        return false;
    for (size_t i = 0; i < map.size; i++) {
        if (!entry_is_present(&map.ptr[i]))
            continue;
        struct argument *argument = &step->arguments[step->argument_count++];
        if (!decode_key(&map.ptr[i], &argument->name, decoder->error))
            return blame("inputs", decoder->error);
        td_phrase quoted = td_quote(argument->name);
        td_text key = td_text_of(quoted.string);
        if (!keep_text(decoder, &argument->name) || !keep_text(decoder, &key) ||
            !read_tensors(decoder, &map.ptr[i].val, 1, key.bytes, argument))
            return false;
    }
    return true;
}

static bool read_model_outputs(struct decoder *decoder, const msgpack_object *outputs,
                               struct program_step *step) {
    msgpack_object_array items;
    if (!read_list(outputs, "outputs", "names", &items, decoder->error) ||
        !(step->outputs = take(decoder, items.size, sizeof *step->outputs)))
        return false;
    step->output_count = items.size;
    for (size_t i = 0; i < items.size; i++) {
        if (!td_read_text(&items.ptr[i], &step->outputs[i]))
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "outputs: expected a name, got %s",
                           td_object_kind(&items.ptr[i]));
        if (!keep_text(decoder, &step->outputs[i]))
            return false;
    }
    return true;
}

static bool read_model(struct decoder *decoder, const msgpack_object *args,
                       struct program_step *step) {
    enum { MODEL, INPUTS, OUTPUTS, COUNT };
    static const char *const keys[] = {"model", "inputs", "outputs", NULL};
    const msgpack_object *fields[COUNT];
    decoder->program->model_count++;
    return decode_fields(args, "args", keys, fields, decoder->error) &&
           read_name(decoder, fields[MODEL], "model", &step->model) &&
           read_model_inputs(decoder, fields[INPUTS], step) &&
           (!fields[OUTPUTS] || read_model_outputs(decoder, fields[OUTPUTS], step));
}

/* The steps of a `run`. */

/* `results` may be NULL. */
static struct named_result *add_result(struct decoder *decoder, result_list *results, td_text name,
                                       reference source) {
    struct named_result *result = take(decoder, 1, sizeof *result);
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
        !read_list(object, key, "names", &items, decoder->error))
        return false;
    step->named_results = MAX(step->named_results, items.size);
    for (size_t i = 0; i < items.size; i++) {
        td_text name;
        struct named_result *result, **found;
        if (items.ptr[i].type == MSGPACK_OBJECT_NIL)
            continue;
        if (!read_name(decoder, &items.ptr[i], key, &name) ||
            !(result = add_result(decoder, results, name, (reference){program->step_count, i})))
            return false;
        if (!(found = tsearch(result, taken, compare_texts)))
            return lacks_memory(decoder->error);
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
        return read_model(decoder, args, step);
    const operator_row *op = operator_find(name);
    if (!op || !operator_is_public(op))
        return td_fail(decoder->error, TD_UNKNOWN_METHOD, "there is no operator %s",
                       td_quote(name).string);
    return read_operator(decoder, op, args, step);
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

static bool read_steps(struct decoder *decoder, const msgpack_object *object) {
    struct program *program = decoder->program;
    if (!object || object->type != MSGPACK_OBJECT_ARRAY)
        return td_fail(decoder->error, TD_INVALID_ARGUMENT, "steps: expected a list, got %s",
                       td_object_kind(object));
    msgpack_object_array steps = object->via.array;
    if (steps.size == 0 || steps.size > MAX_STEPS)
        return td_fail(decoder->error, steps.size ? TD_TOO_LARGE : TD_INVALID_ARGUMENT,
                       "steps: expected 1 to %d, got %u", MAX_STEPS, steps.size);
    if (!(program->steps = take(decoder, steps.size, sizeof *program->steps)))
        return false;
    for (; program->step_count < steps.size; program->step_count++) {
        if (!read_step(decoder, &steps.ptr[program->step_count]))
            return program_blame(program, program->step_count, decoder->error);
    }
    program->result = (reference){program->step_count - 1, 0};
    return true;
}

static bool read_run_outputs(struct decoder *decoder, const msgpack_object *object) {
    msgpack_object_array items;
    if (!read_list(object, "outputs", "names", &items, decoder->error))
        return false;
    struct program *program = decoder->program;
    if (!(program->outputs = take(decoder, items.size, sizeof(struct named_result *))))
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

/* The whole program. */

static bool begin(struct decoder *decoder, const call_options *options,
                  const struct message *message, td_error *error) {
    struct arena arena = {&heap_allocator};
    struct program *program = arena_take(&arena, 1, sizeof *program);
    if (!program)
        return lacks_memory(error);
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
        return keep_text(decoder, &options->store) &&
               add_result(decoder, &program->stores, options->store, program->result);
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
        (program_sign(decoder->program) || lacks_memory(decoder->error)))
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
    struct program_step *step = program->steps = take(&decoder, 1, sizeof *step);
    bool is_read = step && (op ? read_operator(&decoder, op, call->args, step)
                               : read_model(&decoder, call->args, step));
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
                    read_steps(&decoder, fields[STEPS]) &&
                        (!fields[OUTPUTS] || read_run_outputs(&decoder, fields[OUTPUTS])));
}

static struct program *program_of_copy(const msgpack_object *tensor, const char *key,
                                       const call_options *options, const struct message *message,
                                       td_error *error) {
    struct decoder decoder;
    if (!begin(&decoder, options, message, error))
        return NULL;
    return conclude(&decoder, read_tensor(&decoder, tensor, key, &decoder.program->result));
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
