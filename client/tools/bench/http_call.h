/* A call `infer model=NAME INPUT=TENSOR... [outputs=NAME,...]`, as a request of the Open Inference
 * Protocol. */
#pragma once

#include "client/tools/bench/http_link.h"
#include "client/tools/bench/mix.h"

/* Asks the server for the model's inputs, reads or makes the tensors, and gives the whole request,
 * in the arena. The tensors of the request and of its reply are binary, unless `as_json`. */
bool http_call_make(const struct http_target *target, const struct mix_entry *entry, bool as_json,
                    td_text *request, td_error *error);
