/* Mutates a stream of MessagePack as values, so that most inputs get past the envelope: one value
 * becomes an extreme number or a piece of a seed, or is dropped, or has a piece put before it. The
 * rest of the time, libFuzzer changes bytes. */
#include "proto/message.h"
#include "proto/scanner.h"
#include "tests/fuzz/target.h"
#include "tests/testing.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_MESSAGES = 64, ZONE_BYTES = 16 << 10 };

/* The scanner keeps msgpack-c from allocating whatever a count declares. */
static msgpack_object unpack_stream(const char *bytes, size_t size, msgpack_zone *zone) {
    msgpack_object *messages = msgpack_zone_malloc(zone, MAX_MESSAGES * sizeof *messages);
    uint32_t count = 0;
    td_scanner scanner;
    td_scanner_init(&scanner, size, size);
    td_error error;
    for (size_t at = 0, used; count < MAX_MESSAGES && at < size; at += used) {
        if (td_scan(&scanner, bytes + at, size - at, &used, &error) != TD_SCAN_DONE)
            break;
        REQUIRE(msgpack_unpack(bytes + at, used, NULL, zone, &messages[count++]) ==
                MSGPACK_UNPACK_SUCCESS);
    }
    return (msgpack_object){MSGPACK_OBJECT_ARRAY, {.array = {count, messages}}};
}

static size_t pick(size_t among) {
    REQUIRE(among > 0);
    return (size_t)random() % among;
}

static size_t size_of(const msgpack_object *object) {
    if (object->type == MSGPACK_OBJECT_MAP)
        return object->via.map.size;
    return object->type == MSGPACK_OBJECT_ARRAY ? object->via.array.size : 0;
}

/* Prefers the later of two: an envelope's params come last. */
static msgpack_object *pick_child(const msgpack_object *parent) {
    size_t first = pick(size_of(parent)), second = pick(size_of(parent));
    return parent->type == MSGPACK_OBJECT_MAP
               ? &parent->via.map.ptr[first].val
               : &parent->via.array.ptr[first > second ? first : second];
}

/* Goes down a list or a map that is not empty, to another such. */
static msgpack_object *pick_parent(msgpack_object *root) {
    for (int misses = 0; misses < 3 && pick(16) != 0;) {
        msgpack_object *child = pick_child(root);
        misses = size_of(child) > 0 ? 0 : misses + 1;
        root = size_of(child) > 0 ? child : root;
    }
    return root;
}

static msgpack_object pick_number(void) {
    static const double reals[] = {0.5, -0.0, 3, 0x1p40, 0x1p63, 0x1p64, -1e308, INFINITY, NAN};
    if (pick(16) == 0)
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = reals[pick(COUNT_OF(reals))]}};
    uint64_t number = pick(2) ? pick(10) : (UINT64_C(1) << pick(pick(4) ? 41 : 64)) + pick(3) - 1;
    if (pick(8) == 0 && number > 0 && number <= INT64_MAX)
        return (msgpack_object){MSGPACK_OBJECT_NEGATIVE_INTEGER, {.i64 = -(int64_t)number}};
    return (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = number}};
}

/* Drops an item or an entry of `parent`, or adds one of the donor's, which is of the same type. */
static void resize(msgpack_object *parent, const msgpack_object *donor, msgpack_zone *zone) {
    bool is_map = parent->type == MSGPACK_OBJECT_MAP;
    size_t unit = is_map ? sizeof(msgpack_object_kv) : sizeof(msgpack_object);
    size_t count = size_of(parent), at = pick(count), dropped = donor ? 0 : 1;
    const char *old = is_map ? (void *)parent->via.map.ptr : (void *)parent->via.array.ptr;
    void *items = msgpack_zone_malloc(zone, (count + 1) * unit);
    char *next = mempcpy(items, old, at * unit);
    if (donor) {
        const char *gifts = is_map ? (void *)donor->via.map.ptr : (void *)donor->via.array.ptr;
        next = mempcpy(next, gifts + pick(size_of(donor)) * unit, unit);
    }
    memcpy(next, old + (at + dropped) * unit, (count - at - dropped) * unit);
    uint32_t size = (uint32_t)(donor ? count + 1 : count - 1);
    if (is_map)
        parent->via.map = (msgpack_object_map){size, items};
    else
        parent->via.array = (msgpack_object_array){size, items};
}

static void mutate(msgpack_object *stream, msgpack_object *donors, msgpack_zone *zone) {
    size_t way = pick(8);
    msgpack_object *parent = way == 0 ? stream : pick_parent(stream);
    msgpack_object *donor = way == 0 ? donors : pick_parent(donors);
    if (way <= 1 && donor->type == parent->type)
        resize(parent, donor, zone);
    else if (way == 2)
        resize(parent, NULL, zone);
    else
        *pick_child(parent) = way <= 3 ? *pick_child(donor) : pick_number();
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned random_seed) {
    srandom(random_seed);
    msgpack_zone zone;
    REQUIRE(msgpack_zone_init(&zone, ZONE_BYTES));
    const seed *lender = &seeds[pick(seed_count)];
    msgpack_object stream = unpack_stream((const char *)bytes, size, &zone);
    msgpack_object donors = unpack_stream(lender->bytes, lender->size, &zone);
    msgpack_sbuffer packed = {0};
    if (size_of(&stream) > 0 && size_of(&donors) > 0 && pick(8) != 0) {
        mutate(&stream, &donors, &zone);
        for (size_t i = 0; i < size_of(&stream); i++)
            msgpack_pack_object(&(msgpack_packer){&packed, msgpack_sbuffer_write},
                                stream.via.array.ptr[i]);
    }
    bool fits = packed.size > 0 && packed.size <= most;
    if (fits)
        memcpy(bytes, packed.data, packed.size);
    msgpack_sbuffer_destroy(&packed);
    msgpack_zone_destroy(&zone);
    return fits ? packed.size : LLVMFuzzerMutate(bytes, size, most);
}
