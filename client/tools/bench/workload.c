#include "client/tools/bench/workload.h"

#include "client/tools/random.h"

#include <stdlib.h>

bool workload_parse(workload *work, const mix *calls, const td_value *ops, td_error *error) {
    *work = (workload){calls, ops, calloc(calls->count, sizeof *work->tasks), 0, 0};
    if (!work->tasks)
        return td_fail(error, TD_NO_MEMORY, "no memory for the calls");
    work->count = calls->count;
    double weight = 0;
    for (size_t i = 0; i < work->count; i++) {
        const mix_entry *entry = &calls->entries[i];
        work->tasks[i].weight_end = weight += entry->weight;
        if (!call_parse(&work->tasks[i].call, ops, entry->words, entry->word_count, error))
            return mix_blame(calls, entry, error);
    }
    return true;
}

bool workload_load(workload *work, td_error *error) {
    for (size_t i = 0; i < work->count; i++) {
        if (!call_load(&work->tasks[i].call, error))
            return mix_blame(work->calls, &work->calls->entries[i], error);
    }
    return true;
}

bool workload_try(workload *work, td_client *client, td_arg option, size_t *failed,
                  td_error *error) {
    for (size_t i = 0; i < work->count; i++) {
        task *tried = &work->tasks[i];
        const td_arg *args = call_args(&tried->call, (td_arg[MAX_CALL_OPTIONS]){option});
        td_tensor *result = tried->call.gives_elements ? &tried->first : NULL;
        if (!td_call(client, tried->call.method, args, result, error)) {
            *failed = i;
            return mix_blame(work->calls, &work->calls->entries[i], error);
        }
        tried->first_bytes = td_tensor_bytes(&tried->first);
        tried->bytes = call_input_bytes(&tried->call) + tried->first_bytes;
        if (tried->first_bytes > work->largest_result_bytes)
            work->largest_result_bytes = tried->first_bytes;
    }
    return true;
}

size_t workload_pick(const workload *work, uint64_t *random_state) {
    size_t index = 0, last = work->count - 1;
    double point = next_fraction(random_state) * work->tasks[last].weight_end;
    while (index < last && point >= work->tasks[index].weight_end)
        index++;
    return index;
}

void workload_free(workload *work) {
    for (size_t i = 0; i < work->count; i++) {
        call_free(&work->tasks[i].call);
        free(work->tasks[i].first.data);
    }
    free(work->tasks);
    *work = (workload){0};
}
