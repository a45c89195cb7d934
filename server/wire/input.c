#include "server/wire/input.h"

#include "server/base/units.h"

#include <ctype.h>
#include <string.h>

/* A part up to this size goes back to the landing area for the next read. */
#define CARRIED_BYTES (32 * KIB)

/* For what follows a tensor's bytes, and has not been declared yet. */
#define TAIL_BYTES (4 * KIB)

/* The longest declared length that is believed before its bytes arrive. */
#define BELIEVED_BYTES (64 * MIB)

void input_init(struct input *input, struct budget *budget, char *landing, size_t max_message) {
    *input = (struct input){.budget = budget, .landing = landing};
    td_scanner_init(&input->scanner, max_message, TD_MAX_VALUES);
}

static char *base(const struct input *input) {
    return input->block ? input->block : input->landing;
}

static size_t rest(const struct input *input) {
    return input->end - input->start;
}

/* Makes `block`, which holds the rest from its first byte on, the place of the bytes. */
static void rebase(struct input *input, char *block) {
    input->block = block;
    input->scanned -= input->start;
    input->end -= input->start;
    input->start = 0;
}

/* NULL stands for the landing area. */
static void move_rest(struct input *input, char *block) {
    memmove(block ? block : input->landing, base(input) + input->start, rest(input));
    block_release(input->block);
    rebase(input, block);
}

void input_clear(struct input *input) {
    input->start = input->scanned = input->end;
    input->dropping = false;
    move_rest(input, NULL);
}

bool input_has_unscanned(const struct input *input) {
    return input->scanned < input->end;
}

bool input_has_part(const struct input *input) {
    return input->dropping || rest(input) > 0;
}

size_t input_cost(size_t length) {
    return budget_cost(length + TAIL_BYTES);
}

/* Whole messages that are left over have to be parked, room or not. So a read takes little beyond
 * what the current message needs, and hardly anything when memory is full. */
struct iovec input_room(struct input *input) {
    if (rest(input) <= CARRIED_BYTES)
        move_rest(input, NULL);
    size_t capacity = input->block ? block_capacity(input->block) : LANDING_BYTES;
    size_t ahead =
        budget_has_room(input->budget, LANDING_BYTES) ? LANDING_BYTES : SMALL_MESSAGE_BYTES;
    size_t wanted = td_scanner_needs(&input->scanner) + ahead;
    return (struct iovec){base(input) + input->end, MIN(capacity - input->end, wanted)};
}

void input_add(struct input *input, size_t bytes) {
    input->end += bytes;
}

static void drop_scanned(struct input *input) {
    size_t saved =
        MIN(input->scanned - input->start, DROPPED_START_BYTES - input->dropped_start_length);
    memcpy(input->dropped_start + input->dropped_start_length, base(input) + input->start, saved);
    input->dropped_start_length += saved;
    input->start = input->scanned;
    input->dropping = true;
}

td_scan_status input_next(struct input *input, struct message *next, td_error *error) {
    if (!input_has_unscanned(input))
        return TD_SCAN_MORE;
    size_t used = 0;
    td_scan_status status = td_scan(&input->scanner, base(input) + input->scanned,
                                    input->end - input->scanned, &used, error);
    input->scanned += used;
    if (input->dropping)
        drop_scanned(input);
    if (status != TD_SCAN_DONE)
        return status;
    size_t length = input->scanner.bytes;
    if (input->dropping)
        *next = (struct message){input->dropped_start, input->dropped_start_length,
                                 .dropped_length = length};
    else
        *next = (struct message){base(input) + input->start, length,
                                 .block = length >= block_capacity(input->block) / 2 ? input->block
                                                                                     : NULL};
    input->start = input->scanned;
    input->dropping = false;
    input->dropped_start_length = 0;
    return status;
}

static bool park_in(struct input *input, char *block) {
    if (block)
        move_rest(input, block);
    return block;
}

static bool resize(struct input *input, size_t capacity) {
    if (!input->block || input->start > 0)
        return park_in(input, budget_take(input->budget, capacity));
    char *grown = block_grow(input->block, input->end, capacity);
    if (grown)
        rebase(input, grown);
    return grown;
}

bool input_believes(const struct budget *budget, size_t bytes) {
    return bytes <= BELIEVED_BYTES && budget_used(budget) + bytes <= budget->limit / 4;
}

/* Unless its length is believed, the block doubles, so it never holds much more than has come. */
static bool park_large_part(struct input *input) {
    if (input->start == 0 && input->end < block_capacity(input->block))
        return true;
    struct budget *budget = input->budget;
    size_t declared = rest(input) + td_scanner_needs(&input->scanner),
           whole = declared + TAIL_BYTES;
    if (input_cost(declared) > budget->limit)
        return false;
    size_t least = input_believes(budget, whole) ? whole : MIN(whole, 2 * rest(input));
    return resize(input, MAX(least, rest(input) + rest(input) / 8)) || resize(input, least);
}

static bool park_part(struct input *input) {
    if (rest(input) <= SMALL_MESSAGE_BYTES)
        return park_in(input, budget_overdraw(input->budget, rest(input)));
    if (rest(input) <= CARRIED_BYTES)
        return park_in(input, budget_take(input->budget, rest(input)));
    return park_large_part(input);
}

bool input_park(struct input *input, td_error *error) {
    if (input_has_unscanned(input))
        return (input->block && input->start == 0) ||
               park_in(input, budget_overdraw(input->budget, rest(input))) ||
               td_fail(error, TD_OVERLOADED, "no memory for the requests that have arrived");
    if (rest(input) > 0 && !park_part(input))
        drop_scanned(input);
    if (rest(input) == 0)
        move_rest(input, NULL);
    return true;
}

bool input_is_http(const struct input *input) {
    char start[SMALL_MESSAGE_BYTES] = "";
    memcpy(start, base(input) + input->start, MIN(rest(input), sizeof start - 1));
    return isupper((unsigned char)*start) && strcasestr(start, "\r\nHost:");
}
