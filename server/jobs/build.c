/* From a call to a job's steps. */
#include "server/jobs/job.h"

#include "server/base/units.h"

#include <search.h>
#include <string.h>

typedef struct {
    struct job *job;
    const struct call *asked;
    void *labels, *store_names; /* search trees of the texts in the job's steps */
    td_error *error;
} builder;

static void *carve(char **next, size_t bytes) {
    void *piece = *next;
    *next += align_up(bytes, PIPELINE_ALIGNMENT);
    return piece;
}

/* One block, with room for a copy after the last step. It overdraws, so that a dry run works when
 * memory is full; a job that goes on to run is held to the limit when it is reserved. */
static struct job *job_new(const struct scope *where, size_t steps, const struct call *asked,
                           td_error *error) {
    size_t room = steps + 1, total = 0;
    const size_t sizes[] = {
        sizeof(struct job), room * sizeof(job_step), room * sizeof(struct stored_tensor *),
        (size_t)where->threads * sizeof(struct work_range), pipeline_bytes(room)};
    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        total += align_up(sizes[i], PIPELINE_ALIGNMENT);
    char *next = budget_overdraw(where->store->budget, total);
    if (!next) {
        td_error_set(error, TD_OVERLOADED, "no memory to plan the request");
        return NULL;
    }
    struct job *job = carve(&next, sizes[0]);
    *job = (struct job){.scope = where, .delivery = asked->delivery};
    job->steps = carve(&next, sizes[1]);
    job->targets = memset(carve(&next, sizes[2]), 0, sizes[2]);
    job->ranges = carve(&next, sizes[3]);
    job->line = pipeline_init(next, room, where->instructions);
    return job;
}

static job_step *open_step(struct job *job) {
    job_step *step = &job->steps[job->step_count++];
    *step = (job_step){0};
    return step;
}

static job_step *last_step(const struct job *job) {
    return &job->steps[job->step_count - 1];
}

static void note_source(struct job *job, source from) {
    job_step *step = last_step(job);
    step->sources[step->source_count++] = from;
}

static bool resolve_name(builder *build, td_text name, attribute *resolved) {
    struct job *job = build->job;
    td_text **label = tfind(&name, &build->labels, compare_texts);
    if (label) {
        job_step *step = CONTAINER_OF(*label, job_step, label);
        *resolved = (attribute){.kind = ATTRIBUTE_RESULT, .step = (size_t)(step - job->steps)};
        return true;
    }
    struct stored_tensor *entry =
        store_find(job->scope->store, job->scope->own_names, name, build->error);
    if (!entry)
        return false;
    note_source(job, (source){.entry = stored_retain(entry)});
    *resolved = (attribute){.kind = ATTRIBUTE_TENSOR, .tensor = entry->tensor};
    return true;
}

/* Points the tensor at shared memory. */
static bool locate(builder *build, location place, td_tensor *tensor, struct extent *found) {
    *found = (struct extent){
        .region = regions_find(build->job->scope->regions, place.region, build->error),
        .offset = place.offset};
    if (!found->region || !(tensor->data = extent_fit(found, tensor, build->error)))
        return false;
    build->job->region_slots |= UINT64_C(1) << found->region->slot;
    return true;
}

static bool resolve_map(builder *build, const msgpack_object *map, attribute *resolved) {
    wire_tensor given;
    if (!decode_tensor(map, &given, build->error))
        return false;
    if (given.kind == TENSOR_HEAD && !build->asked->dry_run)
        return td_fail(build->error, TD_INVALID_ARGUMENT,
                       "a tensor needs data, or a region and an offset");
    source from = {0};
    if (given.kind == TENSOR_SHARED && !locate(build, given.shared, &given.tensor, &from.shared))
        return false;
    if (given.kind == TENSOR_INLINE)
        from.elements = (td_text){given.tensor.data, td_tensor_bytes(&given.tensor)};
    note_source(build->job, from);
    build->job->reads_message |= given.kind == TENSOR_INLINE;
    *resolved = (attribute){.kind = ATTRIBUTE_TENSOR, .tensor = given.tensor};
    return true;
}

static bool resolve_tensor(builder *build, const char *key, const msgpack_object *object,
                           attribute *resolved) {
    td_text name;
    if (td_read_text(object, &name))
        return decode_name(object, key, &name, build->error) &&
               (resolve_name(build, name, resolved) || blame(key, build->error));
    if (object && object->type == MSGPACK_OBJECT_MAP)
        return resolve_map(build, object, resolved) || blame(key, build->error);
    return td_fail(build->error, TD_INVALID_ARGUMENT,
                   "%s: expected a tensor, as {dtype, shape, data} or a name, got %s", key,
                   td_object_kind(object));
}

/* `values` is room for those that `step` gets. */
static bool read_arguments(builder *build, const msgpack_object *args, step_call *step,
                           attribute values[MAX_ARGS], double lists[MAX_ARGS][TD_MAX_RANK]) {
    const schema *known = operator_schema(step->op);
    msgpack_object_map map;
    if (!decode_map(args, "args", &map, build->error))
        return false;

    for (size_t i = 0; i < map.size; i++) {
        const msgpack_object_kv *entry = &map.ptr[i];
        td_text name;
        size_t place;
        if (!entry_is_present(entry))
            continue;
        if (!decode_key(entry, &name, build->error) ||
            !schema_place(known, name, step->given, &place, build->error))
            return false;

        const arg_spec *spec = &known->args[place];
        step->given[place] = &values[place];
        if (spec->type != ARG_TENSOR)
            values[place] = decode_attribute(&entry->val, lists[place]);
        else if (!resolve_tensor(build, spec->name, &entry->val, &values[place]))
            return false;
    }
    return true;
}

static bool add_operator(builder *build, const operator_row *op, const msgpack_object *args,
                         bool gives_result) {
    attribute values[MAX_ARGS];
    double lists[MAX_ARGS][TD_MAX_RANK];
    step_call step = {op, .streamed = gives_result && build->asked->delivery == DELIVER_STREAM};
    return read_arguments(build, args, &step, values, lists) &&
           pipeline_add(build->job->line, &step, build->error);
}

/* Enters a step's `as` or `store` in the tree of those that earlier steps have taken. */
static bool take_name(builder *build, const char *key, td_text *name, void **taken) {
    if (name->length == 0)
        return true;
    td_text **found = tsearch(name, taken, compare_texts);
    if (!found)
        return td_fail(build->error, TD_OVERLOADED, "no memory to plan the request");
    return *found == name ||
           td_fail(build->error, TD_INVALID_ARGUMENT, "%s: an earlier step has the name %s", key,
                   td_quote(*name).string);
}

static const operator_row *find_operator(const msgpack_object *object, td_error *error) {
    td_text name;
    if (!td_read_text(object, &name)) {
        td_error_set(error, TD_INVALID_ARGUMENT, "op: expected an operator's name, got %s",
                     td_object_kind(object));
        return NULL;
    }
    const operator_row *op = operator_find(name);
    if (!op)
        td_error_set(error, TD_UNKNOWN_METHOD, "there is no operator %s", td_quote(name).string);
    return op;
}

static bool add_step(builder *build, const msgpack_object *object, bool is_last) {
    enum { OP, ARGS, AS, STORE, COUNT };
    static const char *const keys[] = {"op", "args", "as", "store", NULL};
    const msgpack_object *fields[COUNT];
    td_error *error = build->error;
    job_step *step = open_step(build->job);
    const operator_row *op;
    return decode_fields(object, "a step", keys, fields, error) &&
           (op = find_operator(fields[OP], error)) &&
           (!fields[AS] || decode_name(fields[AS], "as", &step->label, error)) &&
           (!fields[STORE] || decode_name(fields[STORE], "store", &step->store_name, error)) &&
           add_operator(build, op, fields[ARGS], is_last && !fields[STORE]) &&
           take_name(build, "as", &step->label, &build->labels) &&
           take_name(build, "store", &step->store_name, &build->store_names);
}

static bool place_out(builder *build) {
    struct job *job = build->job;
    if (td_tensor_bytes(&job->result) > build->asked->out_bytes)
        return td_fail(build->error, TD_INVALID_ARGUMENT,
                       "out: the result, %s %s, has %zu bytes, and there is room for %zu",
                       td_dtype_name(job->result.dtype), td_shape_phrase(&job->result).string,
                       td_tensor_bytes(&job->result), (size_t)build->asked->out_bytes);
    if (!locate(build, build->asked->out, &job->result, &job->out))
        return blame("out", build->error);
    for (const job_step *step = job->steps; step <= last_step(job); step++) {
        for (size_t i = 0; i < step->source_count; i++) {
            const struct extent *read = &step->sources[i].shared;
            if (read->region && extents_overlap(read, &job->out))
                return td_fail(build->error, TD_INVALID_ARGUMENT,
                               "out: %zu bytes at offset %zu overlap the tensor at offset %zu, "
                               "which the request reads",
                               job->out.bytes, job->out.offset, read->offset);
        }
    }
    return true;
}

/* A step writes to one place. An inline result can be sent from where it is stored. */
static bool direct_result(builder *build) {
    struct job *job = build->job;
    if (last_step(job)->store_name.length > 0 && job->delivery != DELIVER_INLINE) {
        pipeline_add_copy(job->line,
                          &(attribute){.kind = ATTRIBUTE_RESULT, .step = job->step_count - 1});
        open_step(job);
    }
    if (job->delivery == DELIVER_STORE)
        last_step(job)->store_name = build->asked->store;
    job->result = *pipeline_result(job->line, job->step_count - 1);
    return job->delivery != DELIVER_OUT || place_out(build);
}

static struct job *conclude(builder *build, bool has_steps) {
    if (has_steps && direct_result(build))
        return build->job;
    job_free(build->job);
    return NULL;
}

struct job *job_of_operator(const struct scope *where, const operator_row *op,
                            const struct call *asked, td_error *error) {
    builder build = {.job = job_new(where, 1, asked, error), .asked = asked, .error = error};
    if (!build.job)
        return NULL;
    open_step(build.job);
    return conclude(&build, add_operator(&build, op, asked->args, true));
}

struct job *job_of_copy(const struct scope *where, const char *key, const msgpack_object *tensor,
                        const struct call *asked, td_error *error) {
    builder build = {.job = job_new(where, 1, asked, error), .asked = asked, .error = error};
    if (!build.job)
        return NULL;
    open_step(build.job);
    attribute original;
    bool resolved = resolve_tensor(&build, key, tensor, &original);
    if (resolved)
        pipeline_add_copy(build.job->line, &original);
    return conclude(&build, resolved);
}

static bool decode_steps(const msgpack_object *args, msgpack_object_array *steps, td_error *error) {
    const msgpack_object *field;
    if (!decode_fields(args, "args", (const char *const[]){"steps", NULL}, &field, error))
        return false;
    if (!field || field->type != MSGPACK_OBJECT_ARRAY)
        return td_fail(error, TD_INVALID_ARGUMENT, "steps: expected a list, got %s",
                       td_object_kind(field));
    *steps = field->via.array;
    if (steps->size == 0 || steps->size > MAX_STEPS)
        return td_fail(error, steps->size ? TD_TOO_LARGE : TD_INVALID_ARGUMENT,
                       "steps: expected 1 to %d, got %u", MAX_STEPS, steps->size);
    return true;
}

static void keep_key(void *key) {
    (void)key;
}

struct job *job_of_run(const struct scope *where, const struct call *asked, td_error *error) {
    msgpack_object_array steps;
    builder build = {.asked = asked, .error = error};
    if (!decode_steps(asked->args, &steps, error) ||
        !(build.job = job_new(where, steps.size, asked, error)))
        return NULL;
    build.job->numbers_steps = true;
    size_t added = 0;
    while (added < steps.size && add_step(&build, &steps.ptr[added], added + 1 == steps.size))
        added++;
    if (added < steps.size)
        td_error_prefix(error, "step %zu: ", added);
    tdestroy(build.labels, keep_key);
    tdestroy(build.store_names, keep_key);
    return conclude(&build, added == steps.size);
}
