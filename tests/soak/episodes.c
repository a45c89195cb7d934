#include "tests/soak/models.h"
#include "tests/soak/soak.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>

enum { MAX_BATCH = 24, UPDATES = 10, CHANNELS = 16, LONG_STEPS = 400 };

bool has_succeeded(const td_error *got, td_code excused) {
    if (got->code == TD_OVERLOADED)
        scores->overloaded++;
    else if (got->code != TD_OK && got->code != excused)
        fail_msg("%s: %s", td_code_name(got->code), got->message);
    scores->ended_early += got->code == TD_CANCELLED || got->code == TD_DEADLINE_EXCEEDED;
    return got->code == TD_OK;
}

static bool call(td_client *client, const char *method, const td_arg *args, td_tensor *result) {
    return td_call(client, method, args, result, &error) || has_succeeded(&error, TD_OK);
}

static bool allocate(td_client *client, td_tensor *tensor) {
    return td_alloc(client, tensor, &error) || has_succeeded(&error, TD_OK);
}

static void fill(const td_tensor *tensor, float number) {
    for (int64_t i = 0, count = td_tensor_count(tensor); i < count; i++)
        ((float *)tensor->data)[i] = number;
}

static void assert_filled(const td_tensor *tensor, float number) {
    for (int64_t i = 0, count = td_tensor_count(tensor); i < count; i++) {
        if (!(fabsf(((float *)tensor->data)[i] - number) < 0.1F))
            fail_msg("element %jd is %g, not %g", (intmax_t)i, ((float *)tensor->data)[i], number);
    }
    scores->verified++;
}

/* A batch of pipelined requests, of every size and by every transport. */

typedef struct {
    td_tensor x, y;
    bool is_shared, answered;
    td_code excused;
} padding;

static bool gather_chunk(void *context, const td_tensor *whole, size_t offset, const void *bytes,
                         size_t size) {
    const td_tensor *y = context;
    assert_int_equal(td_tensor_bytes(whole), td_tensor_bytes(y));
    memcpy((char *)y->data + offset, bytes, size);
    return true;
}

static bool prepare_padding(td_client *client, padding *job) {
    int64_t most = random_chance(0.6) ? 2 : random_chance(0.9) ? 300 : 1500;
    td_tensor x = {TD_UINT8, 2, {random_between(1, most), random_between(1, most)}};
    *job = (padding){x, {TD_UINT8, 2, {x.shape[0] + 2, x.shape[1] + 2}}, random_chance(0.2)};
    if (job->is_shared && !(allocate(client, &job->x) && allocate(client, &job->y)))
        return false;
    if (!job->is_shared) {
        job->x.data = malloc(td_tensor_bytes(&job->x));
        job->y.data = malloc(td_tensor_bytes(&job->y));
    }
    /* Requests of one shape differ, so that one's result cannot pass for another's. */
    for (size_t i = 0, size = td_tensor_bytes(&x), start = random_bits(); i < size; i++)
        ((uint8_t *)job->x.data)[i] = pattern_at(start + i);
    memset(job->y.data, 1, td_tensor_bytes(&job->y));
    return true;
}

static void send_padding(td_client *client, padding *job) {
    enum { WAYS = 5 };
    const td_arg *ways[WAYS] = {
        PAD(&job->x, td_into(&job->y)),
        PAD(&job->x, td_into(&job->y), td_stream(false)),
        PAD(&job->x, td_into(&job->y), td_stream(true)),
        PAD(&job->x, td_on_chunk(gather_chunk, &job->y)),
        PAD(&job->x, td_into(&job->y), td_timeout_ms(1)),
    };
    size_t way = (size_t)random_between(0, WAYS - 1);
    uint32_t id = td_send(client, "pad", ways[way], job, &error);
    assert_ok(id);
    if (way == WAYS - 1) {
        job->excused = TD_DEADLINE_EXCEEDED;
    } else if (random_chance(0.1)) {
        job->excused = TD_CANCELLED;
        assert_ok(td_cancel(client, id, &error));
    }
}

static void pad_a_batch(td_client *client) {
    padding jobs[MAX_BATCH];
    int64_t count = 0, wanted = random_between(1, MAX_BATCH);
    while (count < wanted && prepare_padding(client, &jobs[count]))
        send_padding(client, &jobs[count++]);
    for (td_reply *reply; (reply = td_receive(client, -1)); td_release(client, reply)) {
        padding *job = reply->context;
        assert_false(job->answered);
        job->answered = true;
        if (has_succeeded(&reply->error, job->excused)) {
            assert_padded(&job->x, &job->y);
            scores->verified++;
        }
    }
    for (padding *job = jobs; job < jobs + count; job++) {
        assert_true(job->answered);
        job->is_shared ? td_free(client, &job->x) : free(job->x.data);
        job->is_shared ? td_free(client, &job->y) : free(job->y.data);
    }
}

/* Pipelined updates of one name all count, and those that are refused do not. */
static void count_updates(td_client *client) {
    const td_arg *zeros = TD_ARGS(TD_INTS_ARG("shape", random_between(1, 200000)),
                                  td_float_arg("stdv", 0), td_store("sum"));
    if (!call(client, "init_uniform", zeros, NULL))
        return;
    td_tensor one = {TD_FLOAT32, 0, {0}, &(float){1}}, sum;
    const td_arg *update =
        TD_ARGS(td_named_arg("a", "sum"), td_tensor_arg("b", &one), td_store("sum"));
    for (int i = 0; i < UPDATES; i++)
        assert_ok(td_send(client, "add", update, NULL, &error));
    int done = 0;
    for (td_reply *reply; (reply = td_receive(client, -1)); td_release(client, reply))
        done += has_succeeded(&reply->error, TD_OK);
    if (call(client, "get", TD_ARGS(td_text_arg("name", "sum")), &sum)) {
        assert_filled(&sum, (float)done);
        free(sum.data);
    }
}

/* All clients use one stored weight and bias, and replace them. The bias cancels the weight, so a
 * result is 0 unless it mixes two versions. */
static void share_weights(td_client *client) {
    static float elements[CHANNELS * 40 * 40], biases[CHANNELS];
    td_tensor weight = {TD_FLOAT32, 4, {CHANNELS, CHANNELS, 3, 3}, elements};
    td_tensor bias = {TD_FLOAT32, 1, {CHANNELS}, biases};
    td_tensor x = {TD_FLOAT32, 3, {CHANNELS, 40, 40}, elements}, y;
    if (random_chance(0.2)) {
        fill(&weight, (float)random_between(1, 8));
        fill(&bias, -elements[0] * CHANNELS * 9);
        call(client, "run",
             TD_ARGS(TD_STEP("relu", td_tensor_arg("x", &weight), td_store("public/weight")),
                     TD_STEP("reshape", td_tensor_arg("x", &bias), td_int_arg("shape", -1),
                             td_store("public/bias"))),
             NULL);
    }
    fill(&x, 1);
    const td_arg *args = TD_ARGS(td_tensor_arg("x", &x), td_named_arg("weight", "public/weight"),
                                 td_named_arg("bias", "public/bias"));
    if (td_call(client, "conv", args, &y, &error) || has_succeeded(&error, TD_NOT_FOUND)) {
        assert_filled(&y, 0);
        free(y.data);
    }
}

/* Sends a request that would not end by itself, with the given deadline. */
typedef uint32_t long_sender(td_client *client, int timeout_ms);

/* It would take many seconds. */
static uint32_t send_a_long_run(td_client *client, int timeout_ms) {
    td_pipeline *chain = td_pipeline_new();
    const char *name = td_add_step(chain, "init_uniform", TD_ARGS(TD_INTS_ARG("shape", 900, 900)));
    for (int i = 0; i < LONG_STEPS; i++)
        name =
            td_add_step(chain, "matmul", TD_ARGS(td_named_arg("a", name), td_named_arg("b", name)));
    uint32_t id =
        td_send(client, "run", TD_ARGS(td_steps(chain), td_timeout_ms(timeout_ms)), NULL, &error);
    td_pipeline_free(chain);
    return id;
}

static uint32_t send_an_endless_loop(td_client *client, int timeout_ms) {
    static int64_t elements[] = {ENDLESS_TOKEN, 2, 3, 5};
    td_tensor tokens = {TD_INT64, 2, {1, random_between(1, COUNT_OF(elements))}, elements};
    const td_arg *args =
        TD_ARGS(td_text_arg("model", LOOPING_MODEL), TD_INPUTS(td_tensor_arg("tokens", &tokens)),
                td_timeout_ms(timeout_ms));
    return td_send(client, "infer", args, NULL, &error);
}

/* Ends the request by a deadline or a cancellation, unless it fails with `excused` or `overloaded`
 * before that. Returns whether it lasted so long. */
static bool interrupt(td_client *client, long_sender *sender, td_code excused) {
    bool cancels = random_chance(0.5);
    int wait_ms = (int)random_between(1, 5);
    uint32_t id = sender(client, cancels ? PATIENCE_MS : wait_ms);
    assert_ok(id);
    td_reply *reply = td_receive(client, wait_ms);
    if (cancels && !reply)
        assert_ok(td_cancel(client, id, &error));
    assert_non_null(reply = reply ?: td_receive(client, -1));
    td_code expected = cancels ? TD_CANCELLED : TD_DEADLINE_EXCEEDED;
    bool has_lasted = reply->error.code == expected;
    assert_false(has_succeeded(&reply->error, has_lasted ? expected : excused));
    td_release(client, reply);
    return has_lasted;
}

static void interrupt_a_long_run(td_client *client) {
    interrupt(client, send_a_long_run, TD_OK);
}

/* The folder's models come and go. */
static void interrupt_an_endless_loop(td_client *client) {
    scores->endless += interrupt(client, send_an_endless_loop, TD_NOT_FOUND);
}

/* Only the end of the connection stops it. */
static void abandon_an_endless_loop(td_client *client) {
    assert_ok(send_an_endless_loop(client, INT32_MAX));
    td_progress(client, POLLOUT);
    usleep((useconds_t)random_between(0, 5000));
}

/* These operators choose where to read or write by the values that they find. */
static void rewrite_shared_memory(td_client *client) {
    enum { ROWS = 512 };
    td_tensor x = {TD_FLOAT32, 2, {ROWS, 256}}, labels = {TD_INT64, 1, {ROWS}};
    if (!allocate(client, &x) || !allocate(client, &labels))
        return;
    const td_arg *loss = TD_ARGS(td_tensor_arg("x", &x), td_tensor_arg("labels", &labels));
    const td_arg *pooling =
        TD_ARGS(td_tensor_arg("x", &x), td_tensor_arg("grad", &x), td_int_arg("kernel", 3),
                td_int_arg("stride", 1), td_int_arg("pads", 1));
    assert_ok(td_send(client, "cross_entropy", loss, NULL, &error) &&
              td_send(client, "cross_entropy_backward", loss, NULL, &error) &&
              td_send(client, "max_pool_backward", pooling, NULL, &error));
    for (int replies = 0; replies < 3;) {
        td_reply *reply = td_receive(client, 0);
        if (reply) {
            has_succeeded(&reply->error, TD_INVALID_ARGUMENT);
            td_release(client, reply);
            replies++;
        }
        for (int i = 0; i < ROWS; i++) {
            volatile int64_t *label = (int64_t *)labels.data + i;
            *label = (int64_t)random_bits();
            *label = i % 256;
            ((float *)x.data)[random_between(0, td_tensor_count(&x) - 1)] =
                i % 4 ? (float)random_fraction() : NAN;
        }
    }
    scores->rewritten++;
    td_free(client, &x);
    td_free(client, &labels);
}

/* `drop` works however full the memory is. */
static void fill_the_memory(td_client *client) {
    char name[16];
    int count = 0;
    do
        snprintf(name, sizeof name, "%d", count++);
    while (call(client, "init_uniform",
                TD_ARGS(td_int_arg("shape", random_between(1, 2000000)), td_float_arg("stdv", 0),
                        td_store(name)),
                NULL));
    for (int i = 0; i < count - 1; i++) {
        snprintf(name, sizeof name, "%d", i);
        assert_ok(td_call(client, "drop", TD_ARGS(td_text_arg("name", name)), NULL, &error));
    }
}

void visit(const char *address) {
    static void (*const episodes[])(td_client *) = {
        pad_a_batch,
        pad_a_batch,
        pad_a_batch,
        count_updates,
        share_weights,
        share_weights,
        use_a_public_model,
        use_a_public_model,
        use_a_public_model,
        use_a_private_model,
        interrupt_a_long_run,
        rewrite_shared_memory,
        interrupt_an_endless_loop,
    };
    td_client *client =
        connect_to(address, TD_SETTINGS(.token = TOKEN, .reply_timeout_ms = PATIENCE_MS));
    for (int64_t left = random_between(1, 50); left > 0 && !scores->stop; left--) {
        if (random_chance(0.01))
            fill_the_memory(client);
        episodes[random_between(0, COUNT_OF(episodes) - 1)](client);
    }
    if (random_chance(0.2))
        abandon_an_endless_loop(client);
    td_close(client);
}
