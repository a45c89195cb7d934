/* Adding steps: a build is chosen by dtype, its arguments are checked, and the operator plans. */
#include "kernels/pipeline/steps.h"

#include <assert.h>
#include <string.h>

size_t pipeline_bytes(size_t steps) {
    return sizeof(pipeline) + steps * (sizeof(step) + (MAX_PHASES + 1) * sizeof(stage));
}

pipeline *pipeline_init(void *memory, size_t steps, isa set) {
    pipeline *line = memory;
    *line = (pipeline){.set = set, .capacity = steps, .stages = (stage *)(line->steps + steps)};
    return line;
}

const td_tensor *pipeline_result(const pipeline *line, size_t index) {
    assert(index < line->count);
    return &line->steps[index].plan.results[0];
}

/* NULL for any other kind of value. */
static const td_tensor *tensor_of(const pipeline *line, const attribute *given) {
    if (given && given->kind == ATTRIBUTE_RESULT)
        return pipeline_result(line, given->step);
    return given && given->kind == ATTRIBUTE_TENSOR ? &given->tensor : NULL;
}

static step *next_step(pipeline *line, td_dtype dtype, size_t state_bytes) {
    assert(line->count < line->capacity);
    step *self = &line->steps[line->count];
    memset(self, 0, offsetof(step, state) + state_bytes);
    self->plan.results[0].dtype = dtype;
    self->plan.inputs = self->views;
    self->plan.row_major = true;
    return self;
}

static void note_use(step *self, td_tensor *field, const attribute *given) {
    if (given->kind == ATTRIBUTE_RESULT) {
        assert(self->use_count < MAX_TENSOR_ARGS);
        self->uses[self->use_count++] = (result_use){field, given->step};
    }
}

/* The call's dtype is that of its first argument that has one: a tensor, or else a dtype. */
static const operator_build *choose_build(const pipeline *line, const operator_row *op,
                                          const attribute *const *given, td_dtype *dtype,
                                          td_error *error) {
    const operator_build *const *builds = op->builds[line->set];
    const arg_spec *specs = operator_schema(op)->args;
    size_t first = 0;
    while (specs[first].type != ARG_TENSOR && specs[first].type != ARG_DTYPE)
        first++;

    const td_tensor *tensor = tensor_of(line, given[first]);
    *dtype = tensor ? tensor->dtype : TD_FLOAT32;
    if (specs[first].type == ARG_DTYPE && !arg_read(&specs[first], given[first], dtype, error))
        return NULL;
    if (!builds[*dtype])
        td_error_set(error, TD_INVALID_ARGUMENT, "%s: %s takes %s, got %s", specs[first].name,
                     op->name,
                     builds[TD_UINT8] ? "float32, float64 or uint8" : "float32 or float64",
                     td_dtype_name(*dtype));
    return builds[*dtype];
}

static bool bind_argument(const pipeline *line, step *self, const arg_spec *spec,
                          const attribute *given, td_error *error) {
    void *field = self->state + spec->offset;
    const td_tensor *tensor = tensor_of(line, given);
    if (spec->type != ARG_TENSOR || !tensor)
        return arg_read(spec, given, field, error);

    td_dtype expected = spec->dtype ? spec->dtype : self->plan.results[0].dtype;
    if (tensor->dtype != expected && !spec->any_dtype)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: expected %s, got %s; cast converts it",
                       spec->name, td_dtype_name(expected), td_dtype_name(tensor->dtype));
    note_use(self, field, given);
    return arg_read(spec, &(attribute){ATTRIBUTE_TENSOR, .tensor = *tensor}, field, error);
}

bool pipeline_add(pipeline *line, const step_call *call, td_error *error) {
    const schema *known = operator_schema(call->op);
    td_dtype dtype;
    const operator_build *build = choose_build(line, call->op, call->given, &dtype, error);
    if (!build)
        return false;

    step *self = next_step(line, dtype, build->state_bytes);
    self->traits = call->op->traits;
    self->plan.streamed = call->streamed;
    for (size_t i = 0; i < known->count; i++) {
        if (!bind_argument(line, self, &known->args[i], call->given[i], error))
            return false;
        if (known->args[i].type != ARG_TENSOR)
            continue;
        const td_tensor *field = (td_tensor *)(self->state + known->args[i].offset);
        self->fields[self->plan.input_count] = field;
        self->views[self->plan.input_count++] = view_row_major(field);
    }
    if (!build->plan(self->state, &self->plan, error))
        return false;
    if (td_tensor_count(&self->plan.results[0]) == 0)
        self->plan = (op_plan){.results = {self->plan.results[0]}};
    line->count++;
    return true;
}

void pipeline_add_copy(pipeline *line, const attribute *source) {
    const td_tensor *tensor = tensor_of(line, source);
    assert(tensor);
    step *self = next_step(line, tensor->dtype, sizeof *tensor);
    td_tensor *field = (td_tensor *)self->state;
    *field = *tensor;
    note_use(self, field, source);
    plan_same_shape(&self->plan, field);
    plan_copy(&self->plan, field);
    line->count++;
}
