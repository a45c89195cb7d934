/* The first pass over an inference's JSON, which reads and checks all but the tensors' elements.
 *
 * Keys may come in any order, so a tensor's datatype may follow its data. This pass only counts the
 * elements and notes where they lie, and decode.h then reads them straight into their tensors. */
#pragma once

#include "proto/json.h"
#include "server/http/json_reader.h"

enum { MAX_JSON_DEPTH = 32 };

/* An entry of `inputs` or of `outputs`. */
struct json_tensor {
    td_text name; /* its bytes are NULL until it has one */
    struct json_tensor *next;

    /* Of an input. */
    td_tensor head;
    td_text data;         /* its array in the JSON; empty for a binary tensor */
    int64_t binary_bytes; /* -1 unless it is a binary tensor */

    /* Of an output. */
    enum { FORM_DEFAULT, FORM_JSON, FORM_BINARY } form;
};

typedef struct {
    struct json_tensor *first, *last;
    size_t count;
} json_tensor_list;

/* An array or an object that is open. */
struct json_frame {
    int field;
    bool is_object;
    uint32_t seen_fields;
    int64_t first_element;
};

/* All that it points to lies in the JSON or in the arena. */
struct outline {
    td_text id; /* its bytes are NULL if there is none */
    json_tensor_list inputs, outputs;
    int64_t timeout_us;
    bool binary_outputs;

    struct json_reader reader;
    struct json_frame frames[MAX_JSON_DEPTH];
    int depth;
    int next_field;                       /* that the last key named */
    struct json_tensor *tensor;           /* that is open */
    int64_t element_count;                /* of that tensor so far */
    int element_depth;                    /* at which all of them must lie */
    int64_t row_elements[MAX_JSON_DEPTH]; /* in each of its arrays at that depth; or -1 */
};

/* json_read_slice on its reader then fills it in. */
void outline_init(struct outline *outline, td_text json, struct arena *arena);
