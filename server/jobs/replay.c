#include "server/jobs/replay.h"

#include "server/base/units.h"

#include <string.h>

#define REPLAY_MEMORY_BYTES (2 * MIB)

/* Requests that never repeat pay for one more plan in this many. It is prime, so that each of a
 * cycle of requests gets its turn. */
enum { OFFERS_PER_PLAN = 17 };

void replays_init(replays *kept, const struct scope *like) {
    *kept = (replays){.scope = *like};
    budget_init(&kept->budget, REPLAY_MEMORY_BYTES);
    store_init(&kept->store, &kept->budget);
    kept->scope.store = &kept->store;
}

static void forget(replay *slot) {
    job_free(slot->job);
    block_release(slot->copy);
    *slot = (replay){0};
}

void replays_destroy(replays *kept) {
    for (size_t i = 0; i < REPLAY_SLOTS; i++)
        forget(&kept->slots[i]);
    budget_destroy(&kept->budget);
}

/* Only for the start that encoders usually give a request: others go the long way. */
static bool split_at_id(const struct message *message, uint32_t *id, td_text *tail) {
    enum { ARRAY_OF_4 = 0x94, FIXINT_END = 0x80, UINT_8 = 0xcc, UINT_32 = 0xce, LONGEST = 7 };
    const uint8_t *bytes = (const uint8_t *)message->bytes;
    if (message->length <= LONGEST || message->length > SMALL_MESSAGE_BYTES ||
        message->dropped_length || bytes[0] != ARRAY_OF_4 || bytes[1] != TD_REQUEST)
        return false;
    bool has_field = bytes[2] >= UINT_8 && bytes[2] <= UINT_32;
    size_t end = 3 + (has_field ? 1U << (bytes[2] - UINT_8) : 0);
    *id = 0;
    for (size_t i = has_field ? 3 : 2; i < end; i++)
        *id = *id << 8 | bytes[i];
    *tail = (td_text){message->bytes + end, message->length - end};
    return has_field || bytes[2] < FIXINT_END;
}

/* Of the jobs that have one step, only an operator's has inline tensors alone and stores
 * nothing. */
static bool stands_alone(const struct job *job) {
    for (size_t i = 0; i < job->steps[0].source_count; i++) {
        if (!job->steps[0].sources[i].elements.bytes)
            return false;
    }
    return !job->numbers_steps &&
           (job->delivery == DELIVER_INLINE || job->delivery == DELIVER_STREAM);
}

static bool plan(replays *kept, replay *slot, const struct message *copy, msgpack_zone *zone) {
    td_envelope envelope;
    struct call decoded;
    td_error error;
    uint32_t id;

    if (!split_at_id(copy, &id, &slot->tail) || !decode_envelope(copy, zone, &envelope, &error) ||

        !decode_call(envelope.params, true, &decoded, &error) ||
        !(slot->job =
              job_of_operator(&kept->scope, operator_find(envelope.name), &decoded, &error)))
        return false;
    job_needs needs = job_arrange(slot->job, false);
    return job_reserve(slot->job, &needs);
}

void replays_offer(replays *kept, const struct job *job, const struct message *message,
                   size_t method, msgpack_zone *zone) {
    if (message->length > SMALL_MESSAGE_BYTES || !stands_alone(job) ||
        ++kept->offers % OFFERS_PER_PLAN != 0)
        return;
    replay *slot = &kept->slots[kept->offers / OFFERS_PER_PLAN % REPLAY_SLOTS];
    forget(slot);
    if (!(slot->copy = budget_take(&kept->budget, message->length)))
        return;
    memcpy(slot->copy, message->bytes, message->length);
    slot->method = method;
    if (!plan(kept, slot, &(struct message){slot->copy, message->length, .block = slot->copy},
              zone))
        forget(slot);
}

/* A step's sources are in the order of the message. Each one's length is among the bytes that are
 * compared, so a match has the same structure. */
static bool differs_only_in_elements(const replay *slot, td_text tail) {
    const job_step *step = &slot->job->steps[0];
    size_t at = 0;
    for (size_t i = 0; i < step->source_count; i++) {
        td_text elements = step->sources[i].elements;
        if (elements.length == 0)
            continue;
        size_t start = (size_t)(elements.bytes - slot->tail.bytes);
        if (memcmp(tail.bytes + at, slot->tail.bytes + at, start - at) != 0)
            return false;
        at = start + elements.length;
    }
    return memcmp(tail.bytes + at, slot->tail.bytes + at, tail.length - at) == 0;
}

static bool is_being_sent(const struct job *job) {
    return block_is_shared(job->result_block ? job->result_block : job->chunks[0]);
}

const replay *replays_match(replays *kept, const struct message *message, uint32_t *id) {
    td_text tail;
    if (!split_at_id(message, id, &tail))
        return NULL;
    for (replay *slot = kept->slots; slot < kept->slots + REPLAY_SLOTS; slot++) {
        if (slot->tail.length != tail.length || !differs_only_in_elements(slot, tail) ||
            is_being_sent(slot->job))
            continue;
        memcpy((char *)slot->tail.bytes, tail.bytes, tail.length);
        task_rewind(&slot->job->entry.task);
        return slot;
    }
    return NULL;
}
