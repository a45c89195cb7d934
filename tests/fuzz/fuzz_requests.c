/* Feeds bytes to a session as a connection would, and does its work for a bounded time.
 *
 * The output must be whole messages, with one response for each request, and all memory must come
 * back. The input's length chooses how it is cut into reads, and whether memory is scarce. */
#include "server/base/units.h"
#include "server/wire/codec.h"
#include "server/wire/methods.h"
#include "tests/fuzz/call_seeds.h"
#include "tests/fuzz/target.h"
#include "tests/server/models.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { REGION_BYTES = 256 << 10, TURNS = 16 };

typedef struct {
    struct rpc_session rpc;
    struct codec *codec;
    struct input input;
    td_scanner heard;
    uint64_t responses;
    bool in_message;
} client;

static struct settings settings;
static uv_loop_t loop;
static int memfd;

static void hear(client *peer, const uint8_t *bytes, size_t size) {
    for (size_t at = 0, used; at < size; at += used) {
        td_error error;
        /* An array of four is a response, and one of three a notification. */
        REQUIRE(peer->in_message || bytes[at] == 0x94 || bytes[at] == 0x93);
        peer->responses += !peer->in_message && bytes[at] == 0x94;
        td_scan_status status = td_scan(&peer->heard, bytes + at, size - at, &used, &error);
        REQUIRE(status != TD_SCAN_FAILED);
        peer->in_message = status == TD_SCAN_MORE;
    }
}

/* Loading and planning end within the turn that starts them, so that an input always takes the same
 * way, however slow the background threads are. */
static void finish_background_work(struct service *service) {
    do {
        budget_answer_claims(&service->budget);
        uv_run(&loop, UV_RUN_NOWAIT);
    } while (service->load_count + service->plans.pending_count + service->registry.freeing_count >
                 0 &&
             sched_yield() == 0);
}

static void take_turn(client *peer) {
    struct session *served = &peer->rpc.session;
    session_advance(served, uv_hrtime() + MILLISECOND);
    scheduler_dispatch(&served->service->scheduler);
    finish_background_work(served->service);
    pool_help(&served->service->pool, true);
    sessions_collect(served->service);
    while (peer->rpc.output.unsent > 0) {
        struct iovec pieces[2];
        output_gather(&peer->rpc.output, pieces, LENGTH_OF(pieces));
        hear(peer, pieces[0].iov_base, pieces[0].iov_len);
        output_consume(&peer->rpc.output, pieces[0].iov_len);
    }
    REQUIRE(!peer->in_message);
}

static bool handle_messages(client *peer, td_error *error) {
    struct message next;
    for (td_scan_status status;
         (status = input_next(&peer->input, &next, error)) != TD_SCAN_MORE;) {
        if (status == TD_SCAN_FAILED || !codec_handle(peer->codec, &peer->rpc, &next, error))
            return false;
        if (!rpc_takes_messages(&peer->rpc))
            take_turn(peer);
    }
    return input_park(&peer->input, error);
}

static bool receive(client *peer, const uint8_t *bytes, size_t size, td_error *error) {
    size_t most = size % 4 == 0 ? 1 + size / 5 : size;
    for (size_t at = 0, part; at < size; at += part) {
        struct iovec room = input_room(&peer->input);
        part = MIN(MIN(most, size - at), room.iov_len);
        REQUIRE(part > 0);
        memcpy(room.iov_base, bytes + at, part);
        input_add(&peer->input, part);
        if (!handle_messages(peer, error))
            return false;
    }
    return true;
}

static void converse(client *peer, const uint8_t *bytes, size_t size) {
    struct session *served = &peer->rpc.session;
    td_error error;
    bool goes_on = receive(peer, bytes, size, &error);
    if (!goes_on)
        rpc_end(&peer->rpc, &error);
    for (int turn = 0; turn < TURNS && !session_is_idle(served); turn++)
        take_turn(peer);
    session_cancel_all(served, "time is up");
    do
        take_turn(peer);
    while (!session_is_idle(served));
    REQUIRE(!goes_on || peer->responses == served->service->counters.requests);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    td_error error;
    settings.max_memory = size % 3 == 0 ? 64 * KIB : 2 * MIB;
    struct service *service = service_new(&settings, &loop, method_count(), &error);
    REQUIRE(service);
    client peer = {.codec = codec_new()};
    REQUIRE(peer.codec);
    td_scanner_init(&peer.heard, GIB, GIB);
    rpc_init(&peer.rpc, service, true);
    input_init(&peer.input, &service->budget, peer.codec->landing, settings.max_message);
    REQUIRE(fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, REGION_BYTES) == 0);
    REQUIRE(regions_attach(&peer.rpc.session.regions, memfd, &error));
    REQUIRE(descriptors_push(&peer.rpc.descriptors, dup(memfd), &error));

    converse(&peer, bytes, size);

    input_clear(&peer.input);
    rpc_destroy(&peer.rpc);
    budget_close(&service->budget);
    uv_run(&loop, UV_RUN_DEFAULT);
    REQUIRE(service->counters.in_flight == 0 && service->regions.count == 0);
    codec_free(peer.codec);
    service_free(service);
    return 0;
}

#define SMALL "{dtype: uint8, shape: [2, 3], data: *6}"
#define IMAGE "{dtype: float32, shape: [1, 16, 12, 12], region: 1, offset: 0}"
#define WEIGHT "{dtype: float32, shape: [16, 16, 3, 3], region: 1, offset: 0}"
#define CONV(id) "[0, " #id ", conv, [{x: " IMAGE ", weight: w}, {store: y}]]"
#define PAD "[0, 1, pad, [{x: " SMALL ", pads: 1}]]"
#define FIVE(request) request request request request request

static const char *const conversations[] = {
    "[0, 1, ping, []] [0, 2, info, [{}]] [0, 3, stats, [{}, {}]] [2, news, [1]] [0, 4, other, []]",
    "[0, 1, ops, []] [0, 2, auth, [{token: secret}]] [0, 3, auth, [{token: wrong}]]",
    "[0, 1, put, [{name: public/x, tensor: " SMALL "}]] [0, 2, list, []]"
    "[0, 3, get, [{name: public/x}]] [0, 4, get, [{name: public/x}, {stream: true}]]"
    "[0, 5, drop, [{name: public/x}]]",
    "[0, 1, attach, []] [0, 2, pad, [{x: " IMAGE ", pads: 9}, {out: {region: 2, offset: 16384}}]]"
    "[0, 3, detach, [{region: 2}]] [0, 4, attach, []]",
    "[0, 1, pad, [{x: " SMALL ", pads: 100000}, {stream: true, timeout_ms: 1000}]]"
    "[0, 2, pad, [{x: " SMALL ", pads: 200}, {store: x}]] [0, 3, get, [{name: x}]]"
    "[0, 4, cancel, [{id: 3}]] [0, 5, cancel, [{id: 1}]]",
    "[0, 1, put, [{name: w, tensor: " WEIGHT "}]]" CONV(2) CONV(3)
        CONV(4) "[0, 5, drop, [{name: w}]]",
    "[0, 1, run, [{steps: [{op: pad, args: {x: " SMALL ", pads: 50}, as: a, store: x},"
    "{op: max_pool, args: {x: a, kernel: 2}, store: y}]}, {stream: true}]] [0, 2, list, []]",
    "[0, 1, put, [{name: x, tensor: {dtype: uint8, shape: [70000], data: *70000}}]]" PAD,
    "[0, 1, put, [{name: x, tensor: {dtype: uint8, shape: [70001], data: *70001}}]]" PAD,
    FIVE(FIVE(PAD)),
};

#define INFER_ARGS "{model: m, inputs: {x: " ROW "}}"
#define WIDE_X "{dtype: float32, shape: [1, 128], region: 1, offset: 0}"
#define INFER_WIDE(id) "[0, " #id ", infer, [{model: m, inputs: {x: " WIDE_X "}}]]"

/* Each loads a script's model with those arguments, and goes on with those requests. */
static const struct {
    const char *script, *arguments, *requests;
} model_conversations[] = {
    {NEGATOR, "name: m, evictable: true",
     "[0, 1, infer, [" INFER_ARGS ", {profile: true}]] [0, 2, models, []]"
     "[0, 3, infer, [" INFER_ARGS ", {out: {region: 1, offset: 8}}]] [0, 4, unload, [{name: m}]]"},
    {EXTERNAL_SCALER,
     "name: m, replace: false, files: {w.bin: {dtype: uint8, shape: [8], data: *8}}",
     "[0, 1, infer, [{model: m, outputs: [y], inputs: {x: {dtype: float32, shape: [3, 2],"
     "strides: [0, -1], offset: 4, data: *8}}}, {timeout_ms: 1000}]] [0, 2, cancel, [{id: 1}]]"},
    {"input x float32[batch:1, 2]; y = Neg(x); z = Softmax(x); output y; output z", "name: m",
     "[0, 1, run, [{steps: [{op: infer, args: " INFER_ARGS ", as: [y, z], store: [nil, s]},"
     "{op: topk, args: {x: z, k: 1}, as: [v, i]}], outputs: [i, y]}]]"},
    {"input x float32[batch:1, 128]; const w float32[128, 128]; a = MatMul(x, w); b = MatMul(a, w);"
     "c = MatMul(b, w); d = MatMul(c, w); e = MatMul(d, w); y = MatMul(e, w); output y",
     "name: m, max_batch: 2",
     INFER_WIDE(1) INFER_WIDE(2) INFER_WIDE(3) INFER_WIDE(4) INFER_WIDE(5) INFER_WIDE(6)
         INFER_WIDE(7)},
};

static void add_model_seeds(void) {
    for (size_t i = 0; i < LENGTH_OF(model_conversations); i++) {
        char *text;
        REQUIRE(asprintf(&text, "[0, 9, load, [{%s, model: %s}]] %s",
                         model_conversations[i].arguments,
                         model_tensor(model_conversations[i].script),
                         model_conversations[i].requests) > 0);
        add_seed_notation(text);
        free(text);
    }
}

void set_up_target(void) {
    prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L); /* clearing one takes longer than most inputs do */
    settings_init(&settings);
    settings.threads = 2; /* for the work ranges: nothing starts the second thread */
    settings.max_message = MIB;
    settings.token_length = strlen(strcpy(settings.token, "secret"));
    memfd = memfd_create("region", MFD_ALLOW_SEALING);
    REQUIRE(uv_loop_init(&loop) == 0 && ftruncate(memfd, REGION_BYTES) == 0 &&
            fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    for (size_t i = 0; i < LENGTH_OF(conversations); i++)
        add_seed_notation(conversations[i]);
    add_model_seeds();
    add_call_seeds();
}
