#include "server/wire/input.h"

#include "server/base/units.h"

#include <string.h>

/* A part up to this size goes back to the landing area for the next read. */
#define CARRIED_BYTES (32 * KIB)

/* For what follows a tensor's bytes, and has not been declared yet. */
#define TAIL_BYTES (4 * KIB)

/* The longest declared length that is believed before its bytes arrive. */
#define BELIEVED_BYTES (64 * MIB)

void input_init(input *in, budget *memory, char *landing, size_t max_message) {
    *in = (input){.memory = memory, .landing = landing};
    td_scanner_init(&in->scanner, max_message, TD_MAX_VALUES);
}

static char *base(const input *in) {
    return in->block ? in->block : in->landing;
}

static size_t rest(const input *in) {
    return in->end - in->start;
}

/* Makes `block`, which holds the rest from its first byte on, the place of the bytes. */
static void rebase(input *in, char *block) {
    in->block = block;
    in->scanned -= in->start;
    in->end -= in->start;
    in->start = 0;
}

/* NULL stands for the landing area. */
static void move_rest(input *in, char *block) {
    memmove(block ? block : in->landing, base(in) + in->start, rest(in));
    block_release(in->block);
    rebase(in, block);
}

void input_clear(input *in) {
    in->start = in->scanned = in->end;
    in->dropping = false;
    move_rest(in, NULL);
}

bool input_has_unscanned(const input *in) {
    return in->scanned < in->end;
}

bool input_has_part(const input *in) {
    return in->dropping || rest(in) > 0;
}

size_t input_cost(size_t length) {
    return budget_cost(length + TAIL_BYTES);
}

/* Whole messages that are left over have to be parked, room or not. So a read takes little beyond
 * what the current message needs, and hardly anything when memory is full. */
struct iovec input_room(input *in) {
    if (rest(in) <= CARRIED_BYTES)
        move_rest(in, NULL);
    size_t capacity = in->block ? block_capacity(in->block) : LANDING_BYTES;
    size_t ahead = budget_has_room(in->memory, LANDING_BYTES) ? LANDING_BYTES : SMALL_MESSAGE_BYTES;
    size_t wanted = td_scanner_needs(&in->scanner) + ahead;
    return (struct iovec){base(in) + in->end, MIN(capacity - in->end, wanted)};
}

void input_add(input *in, size_t bytes) {
    in->end += bytes;
}

static void drop_scanned(input *in) {
    size_t kept = MIN(in->scanned - in->start, DROPPED_START_BYTES - in->dropped_start_length);
    memcpy(in->dropped_start + in->dropped_start_length, base(in) + in->start, kept);
    in->dropped_start_length += kept;
    in->start = in->scanned;
    in->dropping = true;
}

td_scan_status input_next(input *in, message *next, td_error *error) {
    if (!input_has_unscanned(in))
        return TD_SCAN_MORE;
    size_t used = 0;
    td_scan_status status =
        td_scan(&in->scanner, base(in) + in->scanned, in->end - in->scanned, &used, error);
    in->scanned += used;
    if (in->dropping)
        drop_scanned(in);
    if (status != TD_SCAN_DONE)
        return status;
    size_t length = in->scanner.bytes;
    if (in->dropping)
        *next = (message){in->dropped_start, in->dropped_start_length, .dropped_length = length};
    else
        *next = (message){base(in) + in->start, length,
                          .block = length >= block_capacity(in->block) / 2 ? in->block : NULL};
    in->start = in->scanned;
    in->dropping = false;
    in->dropped_start_length = 0;
    return status;
}

static bool park_in(input *in, char *block) {
    if (block)
        move_rest(in, block);
    return block;
}

static bool resize(input *in, size_t capacity) {
    if (!in->block || in->start > 0)
        return park_in(in, budget_take(in->memory, capacity));
    char *grown = block_grow(in->block, in->end, capacity);
    if (grown)
        rebase(in, grown);
    return grown;
}

/* A length is cheap to declare. It gets its memory at once, which saves growing, only while there
 * is plenty; otherwise the block doubles, so it never holds much more than the client has sent. */
static bool park_large_part(input *in) {
    if (in->start == 0 && in->end < block_capacity(in->block))
        return true;
    budget *memory = in->memory;
    size_t declared = rest(in) + td_scanner_needs(&in->scanner), whole = declared + TAIL_BYTES;
    if (input_cost(declared) > memory->limit)
        return false;
    bool believed = whole <= BELIEVED_BYTES && memory->used + whole <= memory->limit / 4;
    size_t least = believed ? whole : MIN(whole, 2 * rest(in));
    return resize(in, MAX(least, rest(in) + rest(in) / 8)) || resize(in, least);
}

static bool park_part(input *in) {
    if (rest(in) <= SMALL_MESSAGE_BYTES)
        return park_in(in, budget_overdraw(in->memory, rest(in)));
    if (rest(in) <= CARRIED_BYTES)
        return park_in(in, budget_take(in->memory, rest(in)));
    return park_large_part(in);
}

bool input_park(input *in, td_error *error) {
    if (input_has_unscanned(in))
        return (in->block && in->start == 0) ||
               park_in(in, budget_overdraw(in->memory, rest(in))) ||
               td_fail(error, TD_OVERLOADED, "no memory for the requests that have arrived");
    if (rest(in) > 0 && !park_part(in))
        drop_scanned(in);
    if (rest(in) == 0)
        move_rest(in, NULL);
    return true;
}
