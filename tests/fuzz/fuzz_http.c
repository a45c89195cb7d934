/* Feeds a body to an HTTP exchange as a connection would, and works until it is answered.
 *
 * The reply must be valid JSON, and all memory must come back. The first byte chooses whether the
 * body is compressed, and how it is cut into reads. A zero byte ends the JSON, and binary tensors
 * follow it. */
#include "server/base/units.h"
#include "server/http/exchange.h"
#include "server/wire/methods.h"
#include "tests/fuzz/target.h"
#include "tests/onnx/script.h"

#include <sched.h>
#include <string.h>
#include <yajl/yajl_parse.h>
#include <zlib.h>

enum { COMPRESSED = 1, CHUNKED = 2 };

static struct settings settings;
static uv_loop_t loop;
static struct service *service;

static void take_turn(struct exchange *exchange) {
    exchange_work(exchange);
    budget_answer_claims(&service->budget);
    uv_run(&loop, UV_RUN_NOWAIT);
    scheduler_dispatch(&service->scheduler);
    pool_help(&service->pool, true);
    sessions_collect(service);
    if (service->plans.pending_count > 0)
        sched_yield();
}

static bool is_json(const struct writer *json) {
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);
    bool is_valid = yajl_parse(parser, (uint8_t *)json->block, json->length) == yajl_status_ok &&
                    yajl_complete_parse(parser) == yajl_status_ok;
    yajl_free(parser);
    return is_valid && td_text_is_utf8((td_text){json->block, json->length});
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0)
        return 0;
    td_text body = {(const char *)bytes + 1, size - 1};
    const char *zero = *bytes & COMPRESSED ? NULL : memchr(body.bytes, 0, body.length);
    list due;
    struct exchange exchange;
    list_init(&due);
    exchange_init(&exchange, service, &due);
    exchange_count_inference(&exchange);
    exchange_begin_inference(&exchange, td_text_of("m"),
                             (body_format){*bytes & CHUNKED ? 0 : body.length,
                                           zero ? (size_t)(zero - body.bytes) : SIZE_MAX,
                                           *bytes & COMPRESSED});
    for (size_t at = 0, part = *bytes & CHUNKED ? *bytes : size; at < body.length; at += part)
        exchange_receive(&exchange, body.bytes + at, MIN(part, body.length - at));
    exchange_end_body(&exchange);
    while (exchange.stage != STAGE_ANSWERED)
        take_turn(&exchange);
    REQUIRE(is_json(&exchange.json));
    exchange_destroy(&exchange);
    REQUIRE(service->budget.held == 0);
    return 0;
}

#define IDS "{'name':'i','datatype':'INT64','shape':[1],'data':[-7]}"
#define X_AS(rest) "{'inputs':[{'name':'x','datatype':'FP32','shape':[2,2]," rest "}," IDS "]"

#define OTHER_DATATYPES                                                      \
    "{'inputs':[{'data':[true,0],'datatype':'BOOL','name':'b','shape':[2]}," \
    "{'data':[65504],'datatype':'FP16','name':'h','shape':[]}]}"

/* A ' stands for a ", and a | for a zero byte. */
static const char *const bodies[] = {
    X_AS("'data':[1,2.5,-3e-3,1e39]") "}",
    X_AS("'data':[[1,2],[3,4]]") ",'id':'\\u00e9\\ud83d\\ude00\\n','parameters':{'timeout':9000000,"
                                 "'binary_data_output':true,'sequence_id':0,'other':[null,{}]}}",
    X_AS("'parameters':{'binary_data_size':16}") ",'outputs':[{'name':'h'},{'name':'y',"
                                                 "'parameters':{'binary_data':true,'classification'"
                                                 ":0}}]}|123456789abcdef",
    OTHER_DATATYPES,
};

static void add_body(const char *body) {
    uint8_t plain[1024] = {0}, packed[1024] = {COMPRESSED | CHUNKED};
    size_t length = strlen(body);
    for (size_t i = 0; i < length; i++)
        plain[1 + i] = (uint8_t)(body[i] == '\'' ? '"' : body[i] == '|' ? 0 : body[i]);
    add_seed(plain, 1 + length);
    uLongf packed_length = sizeof packed - 1;
    REQUIRE(compress(packed + 1, &packed_length, plain + 1, length) == Z_OK);
    add_seed(packed, 1 + packed_length);
}

void set_up_target(void) {
    td_error error;
    struct script script;
    settings_init(&settings);
    settings.threads = 2; /* for the work ranges: nothing starts the second thread */
    settings.max_message = MIB;
    settings.max_memory = 16 * MIB;
    REQUIRE(uv_loop_init(&loop) == 0);
    REQUIRE(service = service_new(&settings, &loop, method_count(), &error));
    REQUIRE(script_parse("input x float32[rows:1, columns:1]; input i int64[count:1];"
                         "y = Div(x, x); h = Neg(i); output y; output h",
                         &script));
    struct loaded_model *loaded =
        loaded_model_new(&service->registry, &(model_settings){td_text_of("m"), 1},
                         &(model_source){script.bytes, script.size}, &error);
    REQUIRE(loaded && registry_publish(&service->registry, loaded, &error));
    script_free(&script);
    for (size_t i = 0; i < LENGTH_OF(bodies); i++)
        add_body(bodies[i]);
}
