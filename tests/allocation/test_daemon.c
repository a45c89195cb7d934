/* Makes each allocation of the daemon fail in turn. It is a fork of this program, and shares the
 * plan with it. The kernels allocate nothing of their own. */
#include "server/memory/budget.h"
#include "server/server.h"
#include "tests/client/support.h"
#include "tests/faults.h"
#include "tests/server/models.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <zlib.h>

enum { COULD_NOT_START = 3 };

static fault_plan *plan;

/* The budget's cache hides most of its callers from the system's allocators. */
static bool fails_blocks;

__typeof__(budget_take) __real_budget_take, __wrap_budget_take;
void *__wrap_budget_take(struct budget *budget, size_t bytes) {
    return fails_blocks && allocation_fails() ? NULL : __real_budget_take(budget, bytes);
}

__typeof__(budget_overdraw) __real_budget_overdraw, __wrap_budget_overdraw;
void *__wrap_budget_overdraw(struct budget *budget, size_t bytes) {
    return fails_blocks && allocation_fails() ? NULL : __real_budget_overdraw(budget, bytes);
}

__typeof__(block_grow) __real_block_grow, __wrap_block_grow;
void *__wrap_block_grow(void *block, size_t kept, size_t bytes) {
    return fails_blocks && allocation_fails() ? NULL : __real_block_grow(block, kept, bytes);
}

/* The socket is full whenever the daemon first tries to say that it cannot respond. */
__typeof__(send) __real_send, __wrap_send;
ssize_t __wrap_send(int socket, const void *bytes, size_t size, int flags) {
    static const char last_words[] = "no memory for a response";
    static unsigned tries;
    if (!memmem(bytes, size, last_words, strlen(last_words)) || tries++ % 2)
        return __real_send(socket, bytes, size, flags);
    errno = EAGAIN;
    return -1;
}

/* What a client does, and the --max-memory that the daemon has for it. */
typedef struct {
    bool (*play)(td_client *client);
    char *max_memory;
} scenario;

static char http_path[64];

/* The daemon. */

static _Noreturn void serve(test_daemon *daemon, const scenario *chosen) {
    char http[sizeof "unix:" + sizeof http_path];
    snprintf(http, sizeof http, "unix:%s", http_path);
    char *words[] = {"tensord",
                     "--listen",
                     daemon->address,
                     "--metrics",
                     daemon->tcp_address,
                     "--max-memory",
                     chosen->max_memory,
                     "--threads",
                     "2",
                     "--http",
                     http};
    static struct settings settings;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the tests */
    if (!settings_parse(&settings, COUNT_OF(words), words, &error))
        abort();
    log_set_level(LOG_ERROR);
    faults = plan;
    exit(server_run(&settings, &error) ? EXIT_SUCCESS
         : error.code == TD_NO_MEMORY  ? COULD_NOT_START
                                       : EXIT_FAILURE);
}

static bool start(test_daemon *daemon, const scenario *chosen) {
    *daemon = daemon_prepare(free_port());
    snprintf(http_path, sizeof http_path, "%s/http", daemon->folder);
    fflush(NULL);
    if ((daemon->pid = fork()) == 0)
        serve(daemon, chosen);
    for (int status; access(daemon->path, F_OK) != 0; usleep(200)) {
        if (waitpid(daemon->pid, &status, WNOHANG) != 0) {
            assert_true(WIFEXITED(status) && WEXITSTATUS(status) == COULD_NOT_START);
            assert_int_equal(rmdir(daemon->folder), 0);
            return false;
        }
    }
    return true;
}

/* What a client does. Each is false at the first error, and checks every result. */

static td_tensor small, medium, large;

static bool pads(td_client *client, const char *method, const td_arg *args, const td_tensor *x) {
    td_tensor y;
    if (!td_call(client, method, args, &y, &error))
        return false;
    assert_padded(x, &y);
    free(y.data);
    return true;
}

static bool call_each_way(td_client *client) {
    td_tensor shared = {TD_UINT8, 2, {medium.shape[0] + 2, medium.shape[1] + 2}};
    if (!td_query(client, "ops", NULL, &error) ||
        !pads(client, "pad", PAD(&small, td_stream(false)), &small) ||
        !pads(client, "pad", PAD(&medium, td_stream(false), td_timeout_ms(PATIENCE_MS)), &medium) ||
        !pads(client, "pad", PAD(&large, td_stream(true)), &large) ||
        !td_alloc(client, &shared, &error) ||
        !td_call(client, "pad", PAD(&medium, td_into(&shared)), NULL, &error))
        return false;
    assert_padded(&medium, &shared);
    td_free(client, &shared);
    return true;
}

/* Enough of them for the daemon to keep their plan. */
static bool repeat_a_call(td_client *client) {
    for (int i = 0; i < 20; i++) {
        if (!pads(client, "pad", PAD(&small), &small))
            return false;
    }
    return true;
}

/* From its second use on, the daemon keeps a stored weight in packed form. */
static bool reuse_a_weight(td_client *client) {
    static float ones[16 * 16 * 3 * 3];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    td_tensor weight = {TD_FLOAT32, 4, {16, 16, 3, 3}, ones}, y;
    td_tensor x = {TD_FLOAT32, 3, {16, 12, 12}, ones};
    bool works =
        td_call(client, "put", TD_ARGS(td_text_arg("name", "w"), td_tensor_arg("tensor", &weight)),
                NULL, &error);
    for (int i = 0; works && i < 3; i++) {
        works = td_call(client, "conv",
                        TD_ARGS(td_tensor_arg("x", &x), td_named_arg("weight", "w")), &y, &error);
        for (int64_t at = 0; works && at < td_tensor_count(&y); at++)
            assert_float_equal(((float *)y.data)[at], 144, 0.01);
        free(works ? y.data : NULL);
    }
    return works;
}

/* Both stores happen, or neither. */
static bool store_two_names(td_client *client) {
    const td_arg *steps = TD_ARGS(td_step("pad", PAD(&medium, td_store("a"), td_as("first"))),
                                  td_step("pad", PAD(&small, td_store("b"))));
    bool ran = pads(client, "run", steps, &small);
    td_reply *names = td_query(client, "list", NULL, ran ? &error : NULL);
    if (names) {
        assert_int_equal(td_member(&names->value, "a")->type, ran ? TD_MAP : TD_NIL);
        assert_int_equal(td_member(&names->value, "b")->type, ran ? TD_MAP : TD_NIL);
    }
    return ran && names && pads(client, "get", TD_ARGS(td_text_arg("name", "a")), &medium);
}

/* Those behind a store have to wait, and each gets its reply. */
static bool pipeline_behind_a_store(td_client *client) {
    bool works = td_send(client, "pad", PAD(&large, td_store("c")), NULL, &error);
    for (int i = 0; works && i < 3; i++)
        works = td_send(client, "pad", PAD(&small, td_timeout_ms(PATIENCE_MS)), &small, &error);
    for (td_reply *reply; (reply = td_receive(client, -1)); td_release(client, reply)) {
        if (works && reply->error.code != TD_OK)
            error = reply->error;
        works &= reply->error.code == TD_OK;
        if (reply->context && reply->error.code == TD_OK)
            assert_padded(&small, &reply->tensor);
    }
    return works;
}

static bool use_operators(td_client *client) {
    return call_each_way(client) && reuse_a_weight(client) && store_two_names(client) &&
           pipeline_behind_a_store(client) && repeat_a_call(client);
}

static char model_path[] = "/tmp/tensord-test-XXXXXX";

#define EMBED(ids) TD_ARGS(td_text_arg("model", "m"), TD_INPUTS(td_tensor_arg("ids", ids)))

/* The requests arrive together, so they merge once there is a plan for that. Whichever way they
 * run, they must give the same bits as the first that ever succeeded. */
static bool infer_together(td_client *client) {
    static float expected[8];
    static bool is_known;
    td_tensor ids = {TD_INT64, 2, {1, 1}, &(int64_t){7}};
    bool works = true;
    for (int i = 0; works && i < 4; i++)
        works = td_send(client, "infer", EMBED(&ids), NULL, &error);
    for (td_reply *reply; (reply = td_receive(client, -1)); td_release(client, reply)) {
        if (works && reply->error.code != TD_OK)
            error = reply->error;
        works &= reply->error.code == TD_OK;
        if (reply->error.code != TD_OK)
            continue;
        if (!is_known)
            memcpy(expected, reply->tensor.data, sizeof expected);
        is_known = true;
        assert_memory_equal(reply->tensor.data, expected, sizeof expected);
    }
    return works;
}

static bool use_a_model(td_client *client) {
    bool works = td_load(client, "m", model_path, TD_ARGS(td_int_arg("max_batch", 4)), &error);
    for (int round = 0; works && round < 4; round++)
        works = infer_together(client);
    return works && td_query(client, "models", NULL, &error);
}

/* A connection may also be closed, if there is no memory for it or for its error. */
static bool post(const char *headers, const void *body, size_t length, const char *expected) {
    const char *reply;
    int socket = connect_to_path(http_path), status = 0;
    assert_true(socket >= 0);
    if (http_send_head(socket, "/v2/models/m/infer", headers, length)) {
        send(socket, body, length, MSG_NOSIGNAL);
        status = http_receive(socket, &reply, &length);
    }
    close(socket);
    if (status == 200)
        assert_contains(reply, expected);
    else
        assert_true(status == 0 || status == 503);
    return status == 200 || td_fail(&error, TD_OVERLOADED, "status %d", status);
}

/* The long one makes its body, its JSON's buffers and its reply grow. */
static bool use_http(td_client *client) {
    static const char binary[] =
        "{\"parameters\":{\"binary_data_output\":true},\"inputs\":[{\"name\":\"ids\",\"shape\":[1,"
        "1],"
        "\"datatype\":\"INT64\",\"parameters\":{\"binary_data_size\":8}}]}\7\0\0\0\0\0\0";
    static char text[100000], packed[1000];
    char header[64];
    int length =
        snprintf(text, sizeof text,
                 "{\"id\":\"%90000s\",\"outputs\":[{\"name\":\"y\"}],\"inputs\":[{\"name\":"
                 "\"ids\",\"shape\":[1,1],\"datatype\":\"INT64\",\"data\":[7]}]}",
                 "");
    uLongf packed_length = sizeof packed;
    assert_int_equal(compress((Bytef *)packed, &packed_length, (Bytef *)text, (uLong)length), Z_OK);
    snprintf(header, sizeof header, "Inference-Header-Content-Length: %zu\r\n", sizeof binary - 8);
    return td_load(client, "m", model_path, NULL, &error) &&
           post("", text, (size_t)length, "\"shape\":[1,1,8],\"data\":[") &&
           post("Content-Encoding: deflate\r\n", packed, packed_length, "]}]}") &&
           post(header, binary, sizeof binary, "\"binary_data_size\":32}}]}");
}

static char dynamic_path[] = "/tmp/tensord-test-XXXXXX";

/* Each trip adds 1 to x, and collects how many of its elements are not 0. If there are over two
 * trips, a scan then makes the running sums of those counts. */
#define COUNTER                                                                                   \
    "input x float32[2]; input n int64[] {3}; const one float32[] {1};"                           \
    "const zero int64[] {0}; const two int64[] {2};"                                              \
    "last, counts = Loop(n, _, x) body={ input i int64[]; input c bool[]; input s float32[2];"    \
    "a = Add(s, one); z = NonZero(a); k = Size(z); output c; output a; output k };"               \
    "many = Greater(n, two); y = If(many) else_branch={ output counts } then_branch={"            \
    "total, sums = Scan(zero, counts) num_scan_inputs=1 body={ input t int64[]; input u int64[];" \
    "v = Add(t, u); output v; output v }; output sums }; output y; output last"

/* It asks for one of two outputs and for a profile, and an input is a view, since each of those
 * takes memory of its own. */
static bool use_a_dynamic_model(td_client *client) {
    td_tensor x = {TD_FLOAT32, 1, {2}, (float[]){0, 9, -2}}, y;
    td_tensor trips = {TD_INT64, .data = &(int64_t){3}};
    const td_arg *infer =
        TD_ARGS(td_text_arg("model", "m"), td_as("sums"),
                td_list_arg("outputs", TD_ARGS(td_text_arg("", "y"))),
                TD_INPUTS(td_strided_arg("x", &x, (int64_t[]){2}), td_tensor_arg("n", &trips)));
    const td_arg *steps =
        TD_ARGS(td_step("infer", infer), td_step("unique", TD_ARGS(td_named_arg("x", "sums"))),
                td_profile());
    if (!td_load(client, "m", dynamic_path, NULL, &error) ||
        !td_call(client, "run", steps, &y, &error))
        return false;
    assert_int_equal(td_tensor_count(&y), 3);
    assert_memory_equal(y.data, ((int64_t[]){2, 3, 5}), 3 * sizeof(int64_t));
    free(y.data);
    return true;
}

/* It gets the page, or no answer at all. */
static void scrape(const test_daemon *daemon) {
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    static char page[1 << 16];
    int scraper = connect_to_port(daemon->port);
    assert_int_equal(send(scraper, request, strlen(request), 0), strlen(request));
    ssize_t size = recv(scraper, page, sizeof page - 1, MSG_WAITALL);
    close(scraper);
    page[size > 0 ? size : 0] = '\0';
    if (size > 0 || plan->allocations < plan->doomed)
        assert_contains(page, "tensord_requests_total");
}

static td_client *connect_patiently(const test_daemon *daemon) {
    td_client *client;
    /* The socket's file appears a moment before the daemon listens on it. */
    for (int tries = 0; tries < PATIENCE_MS; tries++, usleep(1000)) {
        if ((client = td_connect_with(daemon->address, TD_SETTINGS(.reply_timeout_ms = PATIENCE_MS),
                                      &error)))
            return client;
    }
    fail_msg("%s", error.message);
    return NULL;
}

/* Lets memory come back, and requires that the daemon serves and holds nothing. At its exit it
 * asserts that too, to the byte. */
static void assert_recovers(const test_daemon *daemon) {
    plan->doomed = 0;
    td_client *client = connect_patiently(daemon);
    td_query(client, "unload", TD_ARGS(td_text_arg("name", "m")), NULL);
    await_figure(client, "memory_used", 0, OBSERVER_BYTES);
    assert_ok(pads(client, "pad", PAD(&medium), &medium));
    td_close(client);
}

static const scenario operators = {use_operators, "4M"}, a_model = {use_a_model, "16M"},
                      over_http = {use_http, "16M"}, a_dynamic_model = {use_a_dynamic_model, "16M"};

/* Counts an error in `refusals`. False if the doomed allocation never came. */
static bool use(const test_daemon *daemon, const scenario *chosen, int *refusals) {
    td_client *client = connect_patiently(daemon);
    bool works = chosen->play(client);
    td_close(client);
    scrape(daemon);
    bool has_failed = plan->allocations >= plan->doomed;
    /* If td_free meets a `fatal`, or td_load does while it tries to share memory, it is the
     * next request that finds the connection lost. */
    bool is_clear = error.code == TD_OVERLOADED ||
                    (error.code == TD_DISCONNECTED &&
                     (strstr(error.message, "no memory") || strstr(error.message, "no room")));
    if (!works && !(has_failed && is_clear))
        fail_msg("allocation %ld: %s: %s", plan->doomed, td_code_name(error.code), error.message);
    *refusals += !works;
    assert_recovers(daemon);
    return has_failed;
}

static void fail_each_system_call(const scenario *chosen) {
    int refusals = 0, false_starts = 0;
    fails_blocks = false;
    for (long doomed = 1, goes_on = true; goes_on; doomed++) {
        *plan = (fault_plan){.doomed = doomed};
        test_daemon daemon;
        if (start(&daemon, chosen)) {
            goes_on = use(&daemon, chosen, &refusals);
            daemon_stop(&daemon);
        } else {
            false_starts++;
        }
    }
    print_message("%d false starts, %d refusals\n", false_starts, refusals);
    assert_true(false_starts >= 4 && refusals >= 20);
}

TEST(a_new_daemon_survives_each_refusal_by_the_system) {
    fail_each_system_call(&operators);
    fail_each_system_call(&a_model);
    fail_each_system_call(&over_http);
    fail_each_system_call(&a_dynamic_model);
}

static void fail_each_block(const scenario *chosen, bool lasting) {
    int refusals = 0;
    fails_blocks = true;
    *plan = (fault_plan){0};
    test_daemon daemon;
    assert_true(start(&daemon, chosen));
    long doomed = 0;
    do {
        plan->allocations = 0;
        plan->lasting = lasting;
        plan->doomed = ++doomed;
    } while (use(&daemon, chosen, &refusals));
    daemon_stop(&daemon);
    print_message("%ld allocations, %d refusals\n", doomed, refusals);
    assert_true(refusals >= 30);
}

TEST(each_block_may_be_refused) {
    fail_each_block(&operators, false);
    fail_each_block(&a_model, false);
    fail_each_block(&over_http, false);
    fail_each_block(&a_dynamic_model, false);
}

TEST(memory_may_run_out_at_each_block_and_stay_out) {
    fail_each_block(&operators, true);
    fail_each_block(&a_model, true);
    fail_each_block(&over_http, true);
    fail_each_block(&a_dynamic_model, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_daemon_survives_each_refusal_by_the_system),
        cmocka_unit_test(each_block_may_be_refused),
        cmocka_unit_test(memory_may_run_out_at_each_block_and_stay_out),
    };
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    small = new_plane(4, 4);
    medium = new_plane(100, 100);
    large = new_plane(1100, 1000); /* over a quarter of the budget, so that its block grows */
    close(mkstemp(model_path));
    write_model(model_path, EMBEDDER);
    close(mkstemp(dynamic_path));
    write_model(dynamic_path, COUNTER);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(model_path);
    unlink(dynamic_path);
    return failures;
}
