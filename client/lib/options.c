#include "client/lib/options.h"

#include "client/lib/pipeline.h"
#include "proto/tensor.h"

bool td_check_tensor(const td_tensor *tensor, bool needs_elements, td_error *error) {
    if (!tensor)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a tensor, got NULL");
    if (!td_tensor_check(tensor, error))
        return false;
    if (needs_elements && !tensor->data && td_tensor_count(tensor) > 0)
        return td_fail(error, TD_INVALID_ARGUMENT, "the tensor's data is NULL");
    return true;
}

bool td_span_of(const td_tensor *tensor, const int64_t *strides, td_span *span, td_error *error) {
    *span = (td_span){0, (int64_t)td_tensor_bytes(tensor)};
    if (!strides || span->end == 0)
        return true;
    int64_t size = (int64_t)td_dtype_size(tensor->dtype);
    span->end = size;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(strides[axis], tensor->shape[axis] - 1, &reach) ||
            reach > TD_MAX_COUNT || reach < -TD_MAX_COUNT)
            return td_fail(error, TD_TOO_LARGE, "the stride of axis %d reaches past 2^40 elements",
                           axis);
        *(reach < 0 ? &span->start : &span->end) += reach * size;
    }
    return true;
}

static bool check_option(const td_arg *arg, td_error *error) {
    if (arg->kind == ARG_INTO)
        return td_check_tensor(arg->pointer, true, error);
    if (arg->kind == ARG_ON_CHUNK && !arg->value.callback)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a callback, got NULL");
    if ((arg->kind == ARG_AS || arg->kind == ARG_STORE || arg->kind == ARG_OUTPUT) && !arg->pointer)
        return td_fail(error, TD_INVALID_ARGUMENT, "expected a name, got NULL");
    return true;
}

static bool add_option(const td_arg *arg, bool in_step, td_options *options, td_error *error) {
    if (arg->kind != ARG_STORE && (arg->kind == ARG_AS) != in_step)
        return td_fail(error, TD_INVALID_ARGUMENT, "it belongs %s a step",
                       in_step ? "outside" : "in");
    if (!options->option[arg->kind])
        options->option[arg->kind] = arg;
    else if (!in_step && arg->kind != ARG_OUTPUT)
        return td_fail(error, TD_INVALID_ARGUMENT, "it is given twice");
    return check_option(arg, error);
}

static bool sort(const td_arg *args, bool in_step, td_options *options, td_error *error) {
    *options = (td_options){.with_steps = args};
    for (const td_arg *arg = args; arg && arg->kind != ARG_END; arg++) {
        if (arg->kind < 0 || arg->kind >= ARG_KINDS)
            return td_fail(error, TD_INVALID_ARGUMENT, "an array of td_arg lacks its zeroed end");
        if (!arg->name)
            return td_fail(error, TD_INVALID_ARGUMENT, "an argument's or a step's name is NULL");
        if (td_is_argument(arg)) {
            options->arguments++;
        } else if (arg->kind == ARG_STEP) {
            options->steps++;
        } else if (!add_option(arg, in_step, options, error)) {
            td_error_prefix(error, "%s: ", arg->name);
            return false;
        }
    }
    return true;
}

bool td_options_of_request(const td_arg *args, td_options *options, td_error *error) {
    if (!sort(args, false, options, error))
        return false;
    const td_arg *const *option = options->option;
    if (!!option[ARG_INTO] + !!option[ARG_ON_CHUNK] + !!option[ARG_STORE] > 1)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "td_into, td_on_chunk and td_store exclude one another");
    if (!option[ARG_PIPELINE])
        return true;
    if (options->steps)
        return td_fail(error, TD_INVALID_ARGUMENT, "td_step and td_steps exclude one another");
    return td_pipeline_read(option[ARG_PIPELINE]->pointer, &options->with_steps, &options->steps,
                            error);
}

bool td_options_of_step(const td_arg *args, td_options *options, td_error *error) {
    return sort(args, true, options, error) &&
           (!options->steps || td_fail(error, TD_INVALID_ARGUMENT, "a step has no steps"));
}
