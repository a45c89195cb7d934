#include "client/tools/bench/workload.h"

#include "client/tools/random.h"

#include <stdlib.h>

bool workload_parse(struct workload *workload, const struct mix *mix, const td_value *ops,
                    td_error *error) {
    *workload = (struct workload){mix, ops, calloc(mix->count, sizeof *workload->calls), 0, 0};
    if (!workload->calls)
        return td_fail(error, TD_NO_MEMORY, "no memory for the calls");
    workload->count = mix->count;
    double weight = 0;
    for (size_t i = 0; i < workload->count; i++) {
        const struct mix_entry *entry = &mix->entries[i];
        workload->calls[i].weight_end = weight += entry->weight;
        if (!call_parse(&workload->calls[i].call, ops, entry->words, entry->word_count, error))
            return mix_blame(mix, entry, error);
    }
    return true;
}

bool workload_load(struct workload *workload, td_error *error) {
    for (size_t i = 0; i < workload->count; i++) {
        if (!call_load(&workload->calls[i].call, error))
            return mix_blame(workload->mix, &workload->mix->entries[i], error);
    }
    return true;
}

bool workload_try(struct workload *workload, td_client *client, td_arg option, size_t *failed,
                  td_error *error) {
    for (size_t i = 0; i < workload->count; i++) {
        struct workload_call *tried = &workload->calls[i];
        const td_arg *args = call_args(&tried->call, (td_arg[MAX_CALL_OPTIONS]){option});
        td_tensor *result = tried->call.gives_elements ? &tried->first : NULL;
        if (!td_call(client, tried->call.method, args, result, error)) {
            *failed = i;
            return mix_blame(workload->mix, &workload->mix->entries[i], error);
        }
        tried->first_bytes = td_tensor_bytes(&tried->first);
        tried->bytes = call_input_bytes(&tried->call) + tried->first_bytes;
        if (tried->first_bytes > workload->largest_result_bytes)
            workload->largest_result_bytes = tried->first_bytes;
    }
    return true;
}

size_t workload_pick(const struct workload *workload, uint64_t *random_state) {
    size_t index = 0, last = workload->count - 1;
    double point = next_fraction(random_state) * workload->calls[last].weight_end;
    while (index < last && point >= workload->calls[index].weight_end)
        index++;
    return index;
}

void workload_free(struct workload *workload) {
    for (size_t i = 0; i < workload->count; i++) {
        call_free(&workload->calls[i].call);
        free(workload->calls[i].first.data);
    }
    free(workload->calls);
    *workload = (struct workload){0};
}
