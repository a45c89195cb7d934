#include "server/jobs/sequence.h"

#include "server/jobs/interpreter.h"
#include "server/plans/ports.h"
#include "server/plans/subprogram.h"

/* A profile leaves out the jobs beyond so many, or beyond so many steps, but for the last. */
enum { MOST_TIMED_JOBS = 1024, MOST_TIMED_STEPS = 16384 };

struct sequence {
    struct holder holder;
    struct tensor_numbers numbers;
    struct held_tensor *tensors;
    size_t step, model; /* the first that have not run */

    /* What the job under way gives, if it is not a piece. */
    reference *outputs;
    size_t output_count;

    struct interpreter interpreter; /* zeroed unless a dynamic model is under way */
    const size_t *wanted;           /* its outputs */
    size_t wanted_count;

    struct timed_plan *first_timed, **last_timed;
    size_t timed_jobs, timed_steps;
};

static bool is_dynamic_model(const struct loaded_model *loaded) {
    return model_flow(loaded->model);
}

static bool is_counted(const struct program_step *step) {
    return step->op && (step->op->traits & COUNTED);
}

bool job_is_dynamic(const struct job *job) {
    const struct program *program = job->key.program;
    for (size_t i = 0; i < program->model_count; i++) {
        if (is_dynamic_model(job->key.models[i]))
            return true;
    }
    return program->has_counted_step;
}

static const struct program *program_of(const struct sequence *sequence) {
    return sequence->holder.request->key.program;
}

struct sequence *sequence_new(struct job *request, td_error *error) {
    struct arena arena = {&request->context->store->budget->blocks};
    struct sequence *sequence = take_for_planning(&arena, 1, sizeof *sequence, error);
    struct tensor_numbers *numbers = sequence ? &sequence->numbers : NULL;
    if (sequence && job_find_out(request, error) &&
        number_tensors(numbers, &request->key, &arena, error) &&
        (sequence->outputs =
             take_for_planning(&arena, numbers->count + 1, sizeof(reference), error)) &&
        (sequence->tensors =
             take_for_planning(&arena, numbers->count, sizeof(struct held_tensor), error))) {
        sequence->holder = (struct holder){request, arena};
        sequence->last_timed = &sequence->first_timed;
        return sequence;
    }
    arena_free(&arena);
    return NULL;
}

void sequence_set_payloads(struct sequence *sequence, const struct payload *payloads) {
    struct job *request = sequence->holder.request;
    bool has_values = !request->options->dry_run;
    if (has_values)
        job_set_payloads(request, payloads);
    for (size_t i = 0; i < program_of(sequence)->operand_count; i++) {
        sequence->tensors[i] =
            (struct held_tensor){request->key.tensors[i], .source = &request->sources[i]};
        sequence->tensors[i].tensor.data = has_values ? (void *)request->inputs[i] : NULL;
    }
}

static struct held_tensor *tensor_of(const struct sequence *sequence, reference source) {
    return &sequence->tensors[tensor_number(&sequence->numbers, source)];
}

/* Moves on to that step, and lets go of the tensors that only earlier ones read. */
static void advance_to(struct sequence *sequence, size_t step) {
    sequence->step = step;
    for (size_t i = 0; i < sequence->numbers.firsts[step]; i++) {
        if (sequence->tensors[i].block && sequence->numbers.last_readers[i] < step)
            held_replace(&sequence->holder, &sequence->tensors[i], NO_TENSOR);
    }
}

static bool start_steps(struct sequence *sequence, size_t end, bool is_last, struct job **job,
                        td_error *error) {
    struct program *part =
        program_of_steps(&sequence->numbers, sequence->step, end,
                         is_last ? NULL : sequence->outputs, sequence->output_count, error);
    *job = part ? held_job_new(&sequence->holder, part, sequence->model, error) : NULL;
    for (size_t i = 0; *job && i < part->operand_count; i++)
        held_give(&sequence->tensors[sequence->numbers.operands[i]], *job, i);
    if (*job && is_last)
        (*job)->earlier = sequence->first_timed;
    program_release(part);
    return *job;
}

/* Up to the next dynamic model, or through the next counted operator, whose lengths come last. */
static bool start_static_steps(struct sequence *sequence, struct job **job, td_error *error) {
    const struct program *program = program_of(sequence);
    const struct tensor_numbers *numbers = &sequence->numbers;
    struct loaded_model *const *models = sequence->holder.request->key.models + sequence->model;
    const struct program_step *counted = NULL;
    size_t end = sequence->step;
    for (; !counted && end < program->step_count; end++) {
        if (!program->steps[end].op && is_dynamic_model(*models++))
            break;
        counted = is_counted(&program->steps[end]) ? &program->steps[end] : NULL;
    }
    if (counted && program->options.dry_run) {
        td_error_set(error, TD_UNSUPPORTED, "dry_run: only values tell the shapes that %s gives",
                     counted->op->name);
        return program_blame(program, end - 1, error);
    }
    sequence->output_count = 0;
    for (size_t step = sequence->step; step < end; step++) {
        for (size_t i = numbers->firsts[step]; i < numbers->firsts[step + 1]; i++) {
            if (numbers->last_readers[i] >= end)
                sequence->outputs[sequence->output_count++] =
                    (reference){step, i - numbers->firsts[step]};
        }
    }
    if (counted)
        sequence->outputs[sequence->output_count++] =
            (reference){end - 1, schema_result_count(operator_schema(counted->op))};
    return start_steps(sequence, end, !counted && end == program->step_count, job, error);
}

static void collect_steps(struct sequence *sequence, struct job *job) {
    const struct program *part = job->key.program;
    size_t end = part->first_step + part->step_count;
    bool has_lengths = part->step_count > 0 && is_counted(&part->steps[part->step_count - 1]);
    size_t count = sequence->output_count - has_lengths;
    const int64_t *lengths = has_lengths ? job->buffers.outputs[count] : NULL;
    for (size_t i = 0; i < count; i++) {
        reference source = sequence->outputs[i];
        struct held_tensor result = held_result(&sequence->holder, job, i);
        if (lengths && source.step == end - 1)
            result.tensor.shape[0] = lengths[source.index];
        held_replace(&sequence->holder, tensor_of(sequence, source), result);
        sequence->numbers.strided[tensor_number(&sequence->numbers, source)] = NULL;
    }
    sequence->model += part->model_count;
    advance_to(sequence, end);
}

/* A flow takes row-major tensors, so a job without steps first copies any others. */
static size_t list_strided_inputs(struct sequence *sequence, const struct program_step *step) {
    sequence->output_count = 0;
    for (size_t i = 0; i < step->argument_count; i++) {
        reference source = step->arguments[i].tensors[0];
        if (sequence->output_count < sequence->numbers.count &&
            sequence->numbers.strided[tensor_number(&sequence->numbers, source)])
            sequence->outputs[sequence->output_count++] = source;
    }
    return sequence->output_count;
}

static const td_tensor *find_tensor(const void *sequence, reference source) {
    return &tensor_of(sequence, source)->tensor;
}

static bool start_model(struct sequence *sequence, const struct program_step *step,
                        td_error *error) {
    const struct model *model = sequence->holder.request->key.models[sequence->model]->model;
    const model_description *description = model_describe(model);
    struct arena *arena = &sequence->holder.arena;
    const struct argument **inputs =
        match_inputs(step, model, (tensor_finder){find_tensor, sequence}, arena, error);
    if (!inputs ||
        !(sequence->wanted = match_outputs(program_of(sequence), step, description, arena,
                                           &sequence->wanted_count, error)) ||
        !check_named_results(program_of(sequence), step, sequence->wanted_count, error) ||
        !interpreter_start(&sequence->interpreter, &sequence->holder, sequence->step,
                           sequence->model, sequence->wanted, sequence->wanted_count, error))
        return false;
    for (size_t i = 0; i < description->input_count; i++)
        interpreter_set_input(&sequence->interpreter, i,
                              tensor_of(sequence, inputs[i]->tensors[0]));
    return true;
}

static void end_model(struct sequence *sequence) {
    for (size_t i = 0; i < sequence->wanted_count; i++)
        *tensor_of(sequence, (reference){sequence->step, i}) =
            held_share(interpreter_output(&sequence->interpreter, sequence->wanted[i]));
    interpreter_clear(&sequence->interpreter);
    sequence->model++;
    advance_to(sequence, sequence->step + 1);
}

bool sequence_next(struct sequence *sequence, struct job **job, td_error *error) {
    const struct program *program = program_of(sequence);
    struct loaded_model *const *models = sequence->holder.request->key.models;
    for (*job = NULL; !*job;) {
        const struct program_step *step = program->steps + sequence->step;
        if (!sequence->interpreter.flow) {
            if (sequence->step == program->step_count || step->op ||
                !is_dynamic_model(models[sequence->model]))
                return start_static_steps(sequence, job, error);
            if (list_strided_inputs(sequence, step) > 0)
                return start_steps(sequence, sequence->step, false, job, error);
            if (!start_model(sequence, step, error))
                return program_blame(program, sequence->step, error);
        }
        if (!interpreter_next(&sequence->interpreter, job, error))
            return program_blame(program, sequence->step, error);
        if (!*job)
            end_model(sequence);
    }
    return true;
}

/* Without memory for it, the profile lacks that job. */
static void keep_times(struct sequence *sequence, const struct job *job) {
    if (sequence->timed_jobs == MOST_TIMED_JOBS || sequence->timed_steps > MOST_TIMED_STEPS)
        return;
    struct timed_plan *timed = arena_take(&sequence->holder.arena, 1, sizeof *timed);
    const uint64_t *ends = arena_copy(&sequence->holder.arena, job->task.phase_end_ns,
                                      job_plan(job)->phase_count, sizeof *ends);
    if (!timed || !ends)
        return;
    *timed = job_times(job);
    timed->phase_end_ns = ends;
    cached_plan_retain(timed->cached);
    *sequence->last_timed = timed;
    sequence->last_timed = &timed->next;
    sequence->timed_jobs++;
    sequence->timed_steps += job_plan(job)->step_count;
}

void sequence_collect(struct sequence *sequence, struct job *job) {
    if (job->task.phase_end_ns)
        keep_times(sequence, job);
    if (sequence->interpreter.flow)
        interpreter_collect(&sequence->interpreter, job);
    else
        collect_steps(sequence, job);
}

void sequence_blame(const struct sequence *sequence, td_error *error) {
    if (sequence->interpreter.flow)
        program_blame(program_of(sequence), sequence->step, error);
}

size_t sequence_bytes(const struct sequence *sequence) {
    return sequence ? sequence->holder.bytes : 0;
}

void sequence_free(struct sequence *sequence) {
    if (!sequence)
        return;
    interpreter_clear(&sequence->interpreter);
    for (size_t i = 0; i < sequence->numbers.count; i++)
        block_release(sequence->tensors[i].block);
    for (const struct timed_plan *timed = sequence->first_timed; timed; timed = timed->next)
        cached_plan_release(timed->cached);
    job_free(sequence->holder.request);
    arena_free(&sequence->holder.arena);
}
