/* The state of a program that is being decoded, for the files that decode its parts.
 *
 * What these functions give lies in the program's arena. On failure they set the decoder's error,
 * and return false or NULL. `key` names a value in a message. */
#pragma once

#include "server/plans/program.h"

struct decoder {
    struct program *program;
    const char *message_end;
    struct operand **next_operand;
    void *labels, *store_names; /* search trees of named results */
    td_error *error;
};

_Static_assert(offsetof(struct named_result, name) == 0, "a name alone serves as a key");

static inline bool decoder_lacks_memory(td_error *error) {
    return td_fail(error, TD_OVERLOADED, "no memory to plan the request");
}

/* In arguments.c. */

/* Zeroed. */
void *decoder_take(struct decoder *decoder, size_t count, size_t size);

/* Points the text at a copy, which ends with a zero byte. */
bool decoder_keep_text(struct decoder *decoder, td_text *text);

bool decoder_read_name(struct decoder *decoder, const msgpack_object *object, const char *key,
                       td_text *name);

/* Refuses an empty list. `of` says what its items are. */
bool decoder_read_list(const msgpack_object *object, const char *key, const char *of,
                       msgpack_object_array *items, td_error *error);

/* A new operand, or an earlier step's result. `key` lasts as long as the program. */
bool decoder_read_tensor(struct decoder *decoder, const msgpack_object *object, const char *key,
                         reference *found);

bool decoder_read_operator(struct decoder *decoder, const operator_row *op,
                           const msgpack_object *args, struct program_step *step);
bool decoder_read_model(struct decoder *decoder, const msgpack_object *args,
                        struct program_step *step);

/* In steps.c. */

/* `results` may be NULL. */
struct named_result *decoder_add_result(struct decoder *decoder, result_list *results, td_text name,
                                        reference source);

/* The `steps` and the `outputs` of a `run`. */
bool decoder_read_steps(struct decoder *decoder, const msgpack_object *object);
bool decoder_read_outputs(struct decoder *decoder, const msgpack_object *object);
