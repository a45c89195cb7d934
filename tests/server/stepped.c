#include "tests/server/stepped.h"

#include "server/base/units.h"
#include "server/wire/methods.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct service *service;
struct peer peers[PEERS];

static struct settings settings;
static uv_loop_t loop;
static struct codec *codec;

void stepped_start(size_t max_memory) {
    td_error error;
    settings_init(&settings);
    settings.threads = STEPPED_THREADS;
    settings.max_memory = max_memory;
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_non_null(service = service_new(&settings, &loop, method_count(), &error));
    assert_non_null(codec = codec_new());
    for (struct peer *peer = peers; peer < peers + PEERS; peer++) {
        *peer = (struct peer){.inbox.socket = -1};
        rpc_init(&peer->rpc, service, true);
        assert_true(msgpack_unpacker_init(&peer->inbox.unpacker, KIB));
    }
}

int stepped_stop(void **state __attribute__((unused))) {
    for (struct peer *peer = peers; peer < peers + PEERS; peer++) {
        rpc_end(&peer->rpc, NULL);
        step_until_idle(peer);
    }
    finish_background_work();
    for (struct peer *peer = peers; peer < peers + PEERS; peer++) {
        rpc_destroy(&peer->rpc);
        msgpack_unpacked_destroy(&peer->inbox.last);
        msgpack_unpacker_destroy(&peer->inbox.unpacker);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    codec_free(codec);
    service_free(service);
    return 0;
}

static void deliver(struct peer *peer) {
    struct output *output = &peer->rpc.output;
    msgpack_unpacker *unpacker = &peer->inbox.unpacker;
    while (output->unsent > 0) {
        struct iovec pieces[2];
        output_gather(output, pieces, LENGTH_OF(pieces));
        assert_true(msgpack_unpacker_reserve_buffer(unpacker, pieces[0].iov_len));
        memcpy(msgpack_unpacker_buffer(unpacker), pieces[0].iov_base, pieces[0].iov_len);
        msgpack_unpacker_buffer_consumed(unpacker, pieces[0].iov_len);
        output_consume(output, pieces[0].iov_len);
    }
}

static void serve_peers(void) {
    for (struct peer *peer = peers; peer < peers + PEERS; peer++) {
        session_advance(&peer->rpc.session, UINT64_MAX);
        deliver(peer);
    }
}

void finish_background_work(void) {
    for (;; usleep(50)) {
        budget_answer_claims(&service->budget);
        uv_run(&loop, UV_RUN_NOWAIT);
        serve_peers();
        if (service->plans.pending_count + service->load_count + service->registry.freeing_count ==
            0)
            return;
    }
}

void step(void) {
    finish_background_work();
    scheduler_dispatch(&service->scheduler);
    pool_help(&service->pool, true);
    sessions_collect(service);
    serve_peers();
}

void step_until_idle(const struct peer *peer) {
    while (!session_is_idle(&peer->rpc.session))
        step();
}

void peer_send(struct peer *peer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    msgpack_sbuffer bytes = notation_bytes(formatted(format, arguments));
    va_end(arguments);
    td_error error;
    assert_true(codec_handle(codec, &peer->rpc, &(struct message){bytes.data, bytes.size}, &error));
    msgpack_sbuffer_destroy(&bytes);
    deliver(peer);
}

const char *peer_call(struct peer *peer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *call = strdup(formatted(format, arguments));
    va_end(arguments);
    peer_send(peer, "[0 0 %s]", call);
    free(call);
    step_until_idle(peer);
    return raw_outcome(&peer->inbox, 0);
}

const char *peer_load(struct peer *peer, const char *name, const char *script, const char *more) {
    return peer_call(peer, "load [{name %s model %s %s}]", name, model_tensor(script), more);
}

const char *peer_infer(struct peer *peer, const char *name, const model_description *description,
                       const td_tensor *inputs, const model_port *output, const char *options) {
    char *arguments;
    size_t length;
    FILE *stream = open_memstream(&arguments, &length);
    if (output)
        fprintf(stream, "outputs ['%s'] ", output->name);
    fputs("inputs {", stream);
    for (size_t i = 0; i < description->input_count; i++)
        fprintf(stream, "'%s' %s", description->inputs[i].name, tensor_text(&inputs[i]));
    fputc('}', stream);
    fclose(stream);
    const char *shown = peer_call(peer, "infer [{model %s %s} {%s}]", name, arguments, options);
    free(arguments);
    return shown;
}

const msgpack_object_map *peer_results(const struct peer *peer) {
    const msgpack_object *result = &peer->inbox.last.data.via.array.ptr[3];
    return result->type == MSGPACK_OBJECT_MAP ? &result->via.map : NULL;
}
