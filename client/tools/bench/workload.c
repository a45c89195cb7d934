#include "client/tools/bench/workload.h"

#include "client/tools/random.h"

#include <sys/param.h>

static void begin(struct workload *workload, const struct mix *mix, struct catalog *catalog) {
    *workload = (struct workload){mix, catalog, arena_allocate(mix->count, sizeof *workload->calls),
                                  mix->count};
    double weight = 0;
    for (size_t i = 0; i < workload->count; i++)
        workload->calls[i].weight_end = weight += mix->entries[i].weight;
}

bool workload_parse(struct workload *workload, const struct mix *mix, struct catalog *catalog,
                    td_error *error) {
    begin(workload, mix, catalog);
    for (size_t i = 0; i < workload->count; i++) {
        const struct mix_entry *entry = &mix->entries[i];
        if (!call_parse(&workload->calls[i].call, catalog, entry->words, entry->word_count, error))
            return mix_blame(mix, entry, error);
        if (workload->calls[i].call.kind == METHOD_LOAD) {
            td_error_set(error, TD_INVALID_ARGUMENT,
                         "load a model with `tensorctl load`, and measure `infer`");
            return mix_blame(mix, entry, error);
        }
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

static void measure_sizes(struct workload_call *tried) {
    const td_reply *first = tried->first;
    tried->bytes = call_input_bytes(&tried->call);
    for (size_t i = 0; tried->call.gives_elements && i < first->result_count; i++) {
        const td_tensor *result = &first->results[i].tensor;
        tried->bytes += td_tensor_bytes(result);
        tried->result_bytes =
            (size_t)((char *)result->data - (char *)first->tensor.data) + td_tensor_bytes(result);
    }
}

bool workload_try(struct workload *workload, td_arg option, size_t *failed, td_error *error) {
    for (size_t i = 0; i < workload->count; i++) {
        struct workload_call *tried = &workload->calls[i];
        td_arg options[MAX_CALL_OPTIONS] = {option,
                                            tried->call.gives_map ? td_stream(false) : (td_arg){0}};
        tried->first = td_query(workload->catalog->client, tried->call.method,
                                call_args(&tried->call, options), error);
        if (!tried->first) {
            *failed = i;
            return mix_blame(workload->mix, &workload->mix->entries[i], error);
        }
        measure_sizes(tried);
        workload->largest_result_bytes = MAX(workload->largest_result_bytes, tried->result_bytes);
    }
    return true;
}

bool workload_make_http(struct workload *workload, const struct mix *mix,
                        const struct http_target *target, bool as_json, td_error *error) {
    begin(workload, mix, NULL);
    for (size_t i = 0; i < workload->count; i++) {
        if (!http_call_make(target, &mix->entries[i], as_json, &workload->calls[i].http_request,
                            error))
            return mix_blame(mix, &mix->entries[i], error);
    }
    return true;
}

bool workload_try_http(struct workload *workload, const struct http_target *target, size_t *failed,
                       td_error *error) {
    for (size_t i = 0; i < workload->count; i++) {
        struct workload_call *tried = &workload->calls[i];
        if (!http_ask(target, tried->http_request, &tried->first_body, error)) {
            *failed = i;
            return mix_blame(workload->mix, &workload->mix->entries[i], error);
        }
        tried->bytes = tried->http_request.length + tried->first_body.length;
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
