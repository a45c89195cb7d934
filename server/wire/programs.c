#include "server/wire/programs.h"

#include "server/base/units.h"

#include <inttypes.h>

/* No argument takes so long a text, and a message quotes less of it. */
enum { LONGEST_TEXT_BYTES = 256 };

/* A name that a step gives to one of its results. */
struct label {
    struct name_entry name;
    reference source;
    bool is_output;
};

static void *take(struct decoder *decoder, size_t count, size_t size) {
    return program_take(decoder->result.program, count, size, decoder->error);
}

static bool copy_text(struct decoder *decoder, td_text *text) {
    return program_copy_text(decoder->result.program, text, decoder->error);
}

static bool read_name(struct decoder *decoder, const msgpack_object *object, const char *key,
                      td_text *name) {
    return decode_name(object, key, name, decoder->error) && copy_text(decoder, name);
}

/* `of` says what its items are. */
static bool read_list(const msgpack_object *object, const char *key, const char *of,
                      msgpack_object_array *items, td_error *error) {
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size == 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected a list of one or more %s, got %s",
                       key, of,
                       object->type == MSGPACK_OBJECT_ARRAY ? "none" : td_object_kind(object));
    *items = object->via.array;
    return true;
}

static struct label *find_label(const struct name_table *labels, td_text name) {
    struct name_entry *entry = names_find(labels, name);
    return entry ? CONTAINER_OF(entry, struct label, name) : NULL;
}

/* Tensors. */

static bool add_span(struct decoder *decoder, td_text data) {
    const char *end = decoder->message->bytes + decoder->message->length;
    struct payload_span *span = take(decoder, 1, sizeof *span);
    if (!span)
        return false;
    *span = (struct payload_span){data.length ? (size_t)(end - data.bytes) : 0, data.length};
    *(decoder->last_span ? &decoder->last_span->next : &decoder->result.spans) = span;
    decoder->last_span = span;
    return true;
}

/* Gives a new operand, or an earlier step's result. `key` lasts as long as the program. */
static bool read_tensor(struct decoder *decoder, const msgpack_object *object, const char *key,
                        reference *found) {
    struct program *program = decoder->result.program;
    struct operand tensor;
    td_text data;
    if (!decode_tensor(object, key, &tensor, &data, decoder->error))
        return false;
    const struct label *label = find_label(&decoder->labels, tensor.name);
    if (label) {
        *found = label->source;
        return true;
    }
    if (tensor.kind == TENSOR_HEAD && !program->options.dry_run)
        return td_fail(decoder->error, TD_INVALID_ARGUMENT,
                       "%s: a tensor needs data, or a region and an offset", key);
    return program_add_operand(program, &tensor, found, decoder->error) &&
           (tensor.kind != TENSOR_INLINE || add_span(decoder, data));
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
    return copy_text(decoder, &found->text);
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

static bool read_tensor_map(struct decoder *decoder, const msgpack_object *object, const char *what,
                            struct program_step *step) {
    msgpack_object_map map;
    if (!decode_map(object, what, &map, decoder->error) ||
        !(step->arguments = take(decoder, map.size, sizeof *step->arguments)))
        return false;
    for (size_t i = 0; i < map.size; i++) {
        if (!entry_is_present(&map.ptr[i]))
            continue;
        struct argument *argument = &step->arguments[step->argument_count++];
        if (!decode_key(&map.ptr[i], &argument->name, decoder->error))
            return td_blame(what, decoder->error);
        td_phrase quoted = td_quote(argument->name);
        td_text key = td_text_of(quoted.string);
        if (!copy_text(decoder, &argument->name) || !copy_text(decoder, &key) ||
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
        if (!copy_text(decoder, &step->outputs[i]))
            return false;
    }
    return true;
}

static bool read_model(struct decoder *decoder, const msgpack_object *args,
                       struct program_step *step) {
    enum { MODEL, INPUTS, OUTPUTS, COUNT };
    static const char *const keys[] = {"model", "inputs", "outputs", NULL};
    const msgpack_object *fields[COUNT];
    decoder->result.program->model_count++;
    return decode_fields(args, "args", keys, fields, decoder->error) &&
           read_name(decoder, fields[MODEL], "model", &step->model) &&
           read_tensor_map(decoder, fields[INPUTS], "inputs", step) &&
           (!fields[OUTPUTS] || read_model_outputs(decoder, fields[OUTPUTS], step));
}

/* The steps of a `run`. */

/* Reads an `as` or a `store`, and enters its names in the table of those that are taken. */
static bool name_results(struct decoder *decoder, const msgpack_object *object, const char *key,
                         struct name_table *taken) {
    struct program *program = decoder->result.program;
    struct program_step *step = &program->steps[program->step_count];
    msgpack_object_array items = {1, (msgpack_object *)object};
    if (object->type == MSGPACK_OBJECT_ARRAY &&
        !read_list(object, key, "names", &items, decoder->error))
        return false;
    step->named_results = MAX(step->named_results, items.size);
    for (size_t i = 0; i < items.size; i++) {
        td_text name;
        struct label *label;
        if (items.ptr[i].type == MSGPACK_OBJECT_NIL)
            continue;
        if (!read_name(decoder, &items.ptr[i], key, &name))
            return false;
        if ((label = find_label(taken, name)))
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "%s: an earlier %s has the name %s",
                           key, label->source.step == program->step_count ? "result" : "step",
                           td_quote(name).string);
        if (!(label = take(decoder, 1, sizeof *label)))
            return false;
        *label = (struct label){{name}, {program->step_count, i}};
        names_insert(taken, &label->name);
        if (taken == &decoder->store_names &&
            !program_add_store(program, name, label->source, decoder->error))
            return false;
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
    struct program *program = decoder->result.program;
    return decode_fields(object, "a step", keys, fields, decoder->error) &&
           read_call(decoder, fields[OP], fields[ARGS], &program->steps[program->step_count]) &&
           (!fields[AS] || name_results(decoder, fields[AS], "as", &decoder->labels)) &&
           (!fields[STORE] || name_results(decoder, fields[STORE], "store", &decoder->store_names));
}

static bool read_steps(struct decoder *decoder, const msgpack_object *object) {
    struct program *program = decoder->result.program;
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

static bool read_outputs(struct decoder *decoder, const msgpack_object *object) {
    struct program *program = decoder->result.program;
    msgpack_object_array items;
    if (!read_list(object, "outputs", "names", &items, decoder->error) ||
        !(program->outputs = take(decoder, items.size, sizeof *program->outputs)))
        return false;
    program->gives = GIVES_OUTPUTS;
    for (size_t i = 0; i < items.size; i++) {
        td_text name;
        if (!read_name(decoder, &items.ptr[i], "outputs", &name))
            return false;
        struct label *label = find_label(&decoder->labels, name);
        if (!label || label->is_output)
            return td_fail(decoder->error, TD_INVALID_ARGUMENT, "outputs: %s is %s",
                           td_quote(name).string, label ? "given twice" : "the as of no step");
        label->is_output = true;
        program->outputs[program->output_count++] = (struct named_result){name, label->source};
    }
    return true;
}

/* Whole requests. */

static struct program_step *only_step(struct decoder *decoder, program_result gives) {
    struct program *program = decoder->result.program;
    program->step_count = 1;
    program->gives = gives;
    return program->steps = take(decoder, 1, sizeof *program->steps);
}

bool decode_operator(struct decoder *decoder, const operator_row *op, const msgpack_object *args) {
    struct program_step *step =
        only_step(decoder, operator_schema(op)->results ? GIVES_ALL : GIVES_TENSOR);
    return step && read_operator(decoder, op, args, step);
}

bool decode_infer(struct decoder *decoder, const msgpack_object *args) {
    struct program_step *step = only_step(decoder, GIVES_ALL);
    return step && read_model(decoder, args, step);
}

bool decode_run(struct decoder *decoder, const msgpack_object *args) {
    enum { STEPS, OUTPUTS, COUNT };
    static const char *const keys[] = {"steps", "outputs", NULL};
    const msgpack_object *fields[COUNT];
    decoder->result.program->is_run = true;
    return decode_fields(args, "args", keys, fields, decoder->error) &&
           read_steps(decoder, fields[STEPS]) &&
           (!fields[OUTPUTS] || read_outputs(decoder, fields[OUTPUTS]));
}

bool decode_put(struct decoder *decoder, const msgpack_object *args) {
    enum { NAME, TENSOR, COUNT };
    static const char *const keys[] = {"name", "tensor", NULL};
    const msgpack_object *fields[COUNT];
    struct program *program = decoder->result.program;
    program->options.delivery = DELIVER_STORE;
    return decode_fields(args, "args", keys, fields, decoder->error) &&
           decode_name(fields[NAME], "name", &program->options.store, decoder->error) &&
           read_tensor(decoder, fields[TENSOR], "tensor", &program->result);
}

bool decode_get(struct decoder *decoder, const msgpack_object *args) {
    const msgpack_object *field;
    td_text name;
    return decode_only_argument(args, "name", &field, decoder->error) &&
           decode_name(field, "name", &name, decoder->error) &&
           read_tensor(decoder, field, "name", &decoder->result.program->result);
}

static bool decode_precision(const msgpack_object *given, int *precision, td_error *error) {
    uint64_t bits = (uint64_t)*precision;
    if (given && !decode_count(given, "precision", 0, &bits, error))
        return false;
    *precision = (int)bits;
    return model_takes_precision(bits) ||
           td_fail(error, TD_INVALID_ARGUMENT, "precision: expected 32, 16 or 8, got %" PRIu64,
                   bits);
}

bool decode_load(struct decoder *decoder, const msgpack_object *args, load_settings *load) {
    enum { NAME, MODEL, FILES, MAX_BATCH, REPLACE, EVICTABLE, SOURCE, PRECISION, COUNT };
    static const char *const keys[] = {"name",      "model",  "files",     "max_batch", "replace",
                                       "evictable", "source", "precision", NULL};
    const msgpack_object *fields[COUNT];
    struct program *program = decoder->result.program;
    td_error *error = decoder->error;
    *load = (load_settings){.model = {td_text_of(""), .max_batch = 1, .precision = 32},
                            .replaces = true};
    if (program->options.delivery != DELIVER_INLINE || program->options.profile)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the only options of load are dry_run and timeout_ms");
    return decode_fields(args, "args", keys, fields, error) &&
           ((program->options.dry_run && !fields[NAME]) ||
            read_name(decoder, fields[NAME], "name", &load->model.name)) &&
           (!fields[MAX_BATCH] ||
            decode_count(fields[MAX_BATCH], "max_batch", 1, &load->model.max_batch, error)) &&
           (!fields[SOURCE] || read_name(decoder, fields[SOURCE], "source", &load->model.source)) &&
           decode_precision(fields[PRECISION], &load->model.precision, error) &&
           decode_flag(fields[REPLACE], "replace", &load->replaces, error) &&
           decode_flag(fields[EVICTABLE], "evictable", &load->model.evictable, error) &&
           only_step(decoder, GIVES_TENSOR) &&
           read_tensor_map(decoder, fields[FILES], "files", program->steps) &&
           read_tensor(decoder, fields[MODEL], "model", &program->result);
}
