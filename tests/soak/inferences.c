/* Episodes that send a burst of requests for one model: inferences, with loads and unloads among
 * them. The replies are judged once all have come, in the order of the requests. */
#include "tests/soak/models.h"
#include "tests/soak/soak.h"

#include <poll.h>
#include <stdio.h>

enum { MAX_BURST = 32, MAX_SAMPLES = 3, MAX_LENGTH = 32 };

/* Most requests are this short, so that they merge. The others need plans for new shapes. */
enum { USUAL_LENGTH = 3 };

typedef struct {
    enum { INFER, LOAD, UNLOAD } method;
    int file;                  /* to load */
    td_tensor tokens, y;       /* `y` may be in shared memory */
    td_code expected, excused; /* the first if all goes well, the second if it is interrupted */
    int64_t elements[MAX_SAMPLES * MAX_LENGTH];
    td_reply *reply;
} model_request;

/* Gives some requests a short deadline, and cancels some. */
static void send_request(td_client *client, model_request *request, const char *method,
                         td_arg args[], size_t count) {
    double chance = random_fraction();
    request->excused = chance < 0.1 ? TD_DEADLINE_EXCEEDED : chance < 0.2 ? TD_CANCELLED : TD_OK;
    if (request->excused == TD_DEADLINE_EXCEEDED)
        args[count] = td_timeout_ms(random_between(1, 3));
    uint32_t id = td_send(client, method, args, request, &error);
    assert_ok(id);
    if (request->excused != TD_CANCELLED)
        return;
    td_progress(client, POLLOUT);
    usleep((useconds_t)random_between(0, 300));
    assert_ok(td_cancel(client, id, &error));
}

static void send_load(td_client *client, model_request *request, const char *name, bool is_public) {
    int file = (int)random_between(1, LAST_FILE);
    bool replaces = !is_public || file > VERSIONS || random_chance(0.7);
    bool merges = file < FIRST_LOOPING && random_chance(0.9);
    *request = (model_request){LOAD, file};
    request->expected = file == TRUNCATED_FILE     ? TD_INVALID_ARGUMENT
                        : file == UNSUPPORTED_FILE ? TD_UNSUPPORTED
                                                   : TD_OK;
    const td_arg *files = TD_ARGS(td_tensor_arg(WEIGHTS_LOCATION, &model_weights));
    td_arg args[8] = {td_text_arg("name", name),
                      td_tensor_arg("model", &model_files[file]),
                      td_map_arg("files", files),
                      td_int_arg("max_batch", merges ? random_between(4, 16) : 1),
                      td_bool_arg("replace", replaces),
                      td_bool_arg("evictable", is_public && random_chance(0.5))};
    send_request(client, request, "load", args, 6);
}

static void send_unload(td_client *client, model_request *request, const char *name) {
    *request = (model_request){UNLOAD};
    assert_ok(td_send(client, "unload", TD_ARGS(td_text_arg("name", name)), request, &error));
}

/* `room` is for the result, or NULL to leave that to the library. */
static void send_inference(td_client *client, model_request *request, const char *name,
                           float *room) {
    int64_t samples = random_between(1, MAX_SAMPLES);
    int64_t length = random_between(1, random_chance(0.9) ? USUAL_LENGTH : MAX_LENGTH);
    *request = (model_request){INFER, .tokens = {TD_INT64, 2, {samples, length}, request->elements},
                               .y = {TD_FLOAT32, 3, {samples, length, WIDTH}, room}};
    for (int64_t i = 0; i < samples * length; i++)
        request->elements[i] = random_between(0, VOCABULARY - 1);
    if (random_chance(0.03)) { /* This must not spoil the others in its batch. */
        request->elements[samples * length - 1] = VOCABULARY;
        request->expected = TD_INVALID_ARGUMENT;
    }
    const td_arg *inputs = TD_ARGS(td_tensor_arg("tokens", &request->tokens));
    td_arg args[5] = {td_text_arg("model", name), td_map_arg("inputs", inputs)};
    size_t count = 2;
    if (room)
        args[count++] = td_into(&request->y);
    send_request(client, request, "infer", args, count);
}

static bool went_as_expected(const model_request *request, td_code expected) {
    const td_error *got = &request->reply->error;
    if (got->code == expected)
        return true;
    if (has_succeeded(got, request->excused))
        fail_msg("a request succeeded, and should have been %s", td_code_name(expected));
    return false;
}

/* Returns the version that is loaded after the request, given the one before; 0 is none. Others
 * change a public model at any time, so its version is unknown. */
static int judge(const model_request *request, int version, bool is_public) {
    bool is_missing = is_public ? request->reply->error.code == TD_NOT_FOUND : version == 0;
    td_code expected = is_missing && request->method != LOAD ? TD_NOT_FOUND : request->expected;
    if (!went_as_expected(request, expected))
        return version;
    if (expected != TD_OK) {
        scores->refused_loads += request->method == LOAD;
        return version;
    }
    if (request->method != INFER) {
        scores->loads += request->method == LOAD;
        scores->unloads += request->method == UNLOAD;
        return request->file;
    }
    const td_tensor *y = &request->reply->tensor;
    assert_true(y->rank == 3 && memcmp(y->shape, request->y.shape, 3 * sizeof *y->shape) == 0);
    int found = verify_and_count(&request->tokens, request->y.data ? &request->y : y);
    if (!is_public)
        assert_int_equal(found, version);
    scores->inferred++;
    return version;
}

/* `changes` is the share of the requests that load or unload. */
static int run_burst(td_client *client, const char *name, double changes, int version,
                     bool is_public) {
    enum { ROOM = MAX_SAMPLES * MAX_LENGTH * WIDTH };
    model_request requests[MAX_BURST];
    int64_t count = random_between(1, MAX_BURST);
    td_tensor shared = {TD_FLOAT32, 2, {count, ROOM}};
    if (random_chance(0.3) && !td_alloc(client, &shared, &error))
        has_succeeded(&error, TD_OK);
    for (int64_t i = 0; i < count; i++) {
        if (!random_chance(changes))
            send_inference(client, &requests[i], name,
                           shared.data ? (float *)shared.data + i * ROOM : NULL);
        else if (random_chance(0.85))
            send_load(client, &requests[i], name, is_public);
        else
            send_unload(client, &requests[i], name);
    }
    for (td_reply *reply; (reply = td_receive(client, -1));) {
        model_request *request = reply->context;
        assert_null(request->reply);
        request->reply = reply;
    }
    for (int64_t i = 0; i < count; i++) {
        assert_non_null(requests[i].reply);
        version = judge(&requests[i], version, is_public);
        td_release(client, requests[i].reply);
    }
    if (shared.data)
        td_free(client, &shared);
    return version;
}

void use_a_public_model(td_client *client) {
    static const char *const names[] = {BATCHED_MODEL, LOOPING_MODEL, "first", "second"};
    int64_t which = random_between(0, COUNT_OF(names) - 1);
    bool is_from_folder = which < 2;
    run_burst(client, names[which], is_from_folder ? 0 : 0.02, 0, true);
}

model_name private_model_of(pid_t process) {
    model_name name;
    snprintf(name.text, sizeof name.text, PRIVATE_PREFIX "%d", process);
    return name;
}

void use_a_private_model(td_client *client) {
    static int version; /* The model outlasts this process's connections. */
    version = run_burst(client, private_model_of(getpid()).text, 0.1, version, false);
}
