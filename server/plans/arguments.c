/* Decodes the arguments of one call: an operator's, or a model's inputs and outputs. */
#include "server/base/units.h"
#include "server/memory/store.h"
#include "server/plans/decoder.h"

#include <search.h>

/* No argument takes so long a text, and a message quotes less of it. */
enum { LONGEST_TEXT_BYTES = 256 };

void *decoder_take(struct decoder *decoder, size_t count, size_t size) {
    void *piece = arena_take(&decoder->program->arena, count, size);
    if (!piece)
        decoder_lacks_memory(decoder->error);
    return piece;
}

bool decoder_keep_text(struct decoder *decoder, td_text *text) {
    text->bytes = arena_copy(&decoder->program->arena, text->bytes, text->length, 1);
    return text->bytes || decoder_lacks_memory(decoder->error);
}

bool decoder_read_name(struct decoder *decoder, const msgpack_object *object, const char *key,
                       td_text *name) {
    return decode_name(object, key, name, decoder->error) && decoder_keep_text(decoder, name);
}

bool decoder_read_list(const msgpack_object *object, const char *key, const char *of,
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
    struct operand *operand = decoder_take(decoder, 1, sizeof *operand);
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
    return tensor->kind != TENSOR_NAMED || decoder_keep_text(decoder, &operand->tensor.name);
}

bool decoder_read_tensor(struct decoder *decoder, const msgpack_object *object, const char *key,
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
    if (!(argument->tensors = decoder_take(decoder, count, sizeof(reference))))
        return false;
    argument->tensor_count = count;
    for (size_t i = 0; i < count; i++) {
        if (!decoder_read_tensor(decoder, &objects[i], key, &argument->tensors[i]))
            return false;
    }
    return true;
}

/* Operators. */

static bool read_attribute(struct decoder *decoder, const msgpack_object *object,
                           attribute *found) {
    double *items = NULL;
    if (object->type == MSGPACK_OBJECT_ARRAY &&
        !(items = decoder_take(decoder, object->via.array.size, sizeof *items)))
        return false;
    *found = decode_attribute(object, items);
    if (found->kind != ATTRIBUTE_TEXT)
        return true;
    found->text.length = MIN(found->text.length, LONGEST_TEXT_BYTES);
    return decoder_keep_text(decoder, &found->text);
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
    return decoder_read_list(object, spec->name, "tensors", &items, decoder->error) &&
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

bool decoder_read_operator(struct decoder *decoder, const operator_row *op,
                           const msgpack_object *args, struct program_step *step) {
    const schema *known = operator_schema(op);
    bool given[MAX_ARGS] = {false};
    msgpack_object_map map;
    step->op = op;
    if (!decode_map(args, "args", &map, decoder->error) ||
        !(step->arguments =
              decoder_take(decoder, MIN(map.size, known->count), sizeof *step->arguments)))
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
        !(step->arguments = decoder_take(decoder, map.size, sizeof *step->arguments)))
        return false;
    for (size_t i = 0; i < map.size; i++) {
        if (!entry_is_present(&map.ptr[i]))
            continue;
        struct argument *argument = &step->arguments[step->argument_count++];
        if (!decode_key(&map.ptr[i], &argument->name, decoder->error))
            return blame("inputs", decoder->error);
        td_phrase quoted = td_quote(argument->name);
        td_text key = td_text_of(quoted.string);
        if (!decoder_keep_text(decoder, &argument->name) || !decoder_keep_text(decoder, &key) ||
            !read_tensors(decoder, &map.ptr[i].val, 1, key.bytes, argument))
            return false;
    }
    return true;
}

static bool read_model_outputs(struct decoder *decoder, const msgpack_object *outputs,
                               struct program_step *step) {
    msgpack_object_array items;
    if (!decoder_read_list(outputs, "outputs", "names", &items, decoder->error) ||
        !(step->outputs = decoder_take(decoder, items.size, sizeof *step->outputs)))
        return false;
    step->output_count = items.size;
    for (size_t i = 0; i < items.size; i++) {
        if (!td_read_text(&items.ptr[i], &step->outputs[i]))
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "outputs: expected a name, got %s",
                           td_object_kind(&items.ptr[i]));
        if (!decoder_keep_text(decoder, &step->outputs[i]))
            return false;
    }
    return true;
}

bool decoder_read_model(struct decoder *decoder, const msgpack_object *args,
                        struct program_step *step) {
    enum { MODEL, INPUTS, OUTPUTS, COUNT };
    static const char *const keys[] = {"model", "inputs", "outputs", NULL};
    const msgpack_object *fields[COUNT];
    decoder->program->model_count++;
    return decode_fields(args, "args", keys, fields, decoder->error) &&
           decoder_read_name(decoder, fields[MODEL], "model", &step->model) &&
           read_model_inputs(decoder, fields[INPUTS], step) &&
           (!fields[OUTPUTS] || read_model_outputs(decoder, fields[OUTPUTS], step));
}
