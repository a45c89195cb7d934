/* The operator's own models: --models, SIGHUP, readiness, and their metrics. Each test works in a
 * folder of its own, whose `models` the daemon serves. */
#include "tests/server/models.h"
#include "tests/server/raw.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define INFER_ROW "infer [{model %s inputs {x " ROW "}}]"

static char scratch[32];
static int metrics_port;

static int enter_scratch(void **state __attribute__((unused))) {
    strcpy(scratch, "/tmp/tensord-test-XXXXXX");
    return !mkdtemp(scratch) || chdir(scratch) != 0 || mkdir("models", 0700) != 0;
}

static int remove_entry(const char *path, const struct stat *status __attribute__((unused)),
                        int type __attribute__((unused)),
                        struct FTW *walk __attribute__((unused))) {
    return remove(path);
}

static int leave_scratch(void **state __attribute__((unused))) {
    return chdir("/") != 0 || nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0;
}

/* Its standard error goes to the file "log". `flag` may be NULL. */
static test_daemon spawn(const char *path, const char *flag) {
    char address[32];
    snprintf(address, sizeof address, "tcp:127.0.0.1:%d", metrics_port = free_port());
    test_daemon daemon = daemon_prepare(0);
    int usual = dup(STDERR_FILENO), log = open("log", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dup2(log, STDERR_FILENO);
    daemon_spawn(&daemon, DAEMON_FLAGS("--metrics", address, "--models", path, flag));
    dup2(usual, STDERR_FILENO);
    close(usual);
    close(log);
    return daemon;
}

static const char *read_log(void) {
    static char text[1 << 14];
    FILE *log = fopen("log", "r");
    text[fread(text, 1, sizeof text - 1, log)] = '\0';
    fclose(log);
    return text;
}

static void await_log(const char *part) {
    for (int waited_ms = 0; waited_ms < 60000 && !strstr(read_log(), part); waited_ms++)
        usleep(1000);
    assert_contains(read_log(), part);
}

static raw *open_when_ready(const test_daemon *daemon) {
    await_log("is ready");
    return raw_open(daemon);
}

/* Files are read in the order of their names, so the last one tells when all the others are. */
static void read_again(const test_daemon *daemon, const char *last_name) {
    char text[64];
    snprintf(text, sizeof text, "models/%s.onnx", last_name);
    write_model(text, NEGATOR);
    assert_int_equal(kill(daemon->pid, SIGHUP), 0);
    snprintf(text, sizeof text, "loaded the model \"%s\"", last_name);
    await_log(text);
}

static void await_failing_files(int count) {
    char line[64];
    snprintf(line, sizeof line, "\ntensord_model_files_failing %d\n", count);
    for (int tries = 0; tries < 6000 && !strstr(http_fetch(metrics_port, "GET /metrics"), line);
         tries++)
        usleep(10000);
    assert_contains(http_fetch(metrics_port, "GET /metrics"), line);
}

TEST(sighup_loads_what_is_new_or_changed_and_keeps_what_fails) {
    const char *names[] = {"models/broken.onnx", "models/changed.onnx", "models/kept.onnx",
                           "models/removed.onnx"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        write_model(names[i], NEGATOR);
    write_text("models/.hidden.onnx", "no model");
    write_text("models/notes.txt", "no model");
    test_daemon daemon = spawn("models", "--max-batch=kept=4");
    raw *client = open_when_ready(&daemon);
    assert_int_equal(raw_stat(client, "models"), 4);
    assert_contains(strstr(raw_call(client, "models []"), "kept {"), "max_batch 4");
    assert_starts(raw_call(client, "unload [{name kept}]"), "[invalid_argument");
    assert_contains(raw_call(client, "load [{name kept model " TINY "}]"), "comes from --models");
    raw_call(client, "load [{name own model %s}]", model_tensor(NEGATOR));

    write_text(names[0], "half a file");
    write_model(names[1], DOUBLER);
    unlink(names[3]);
    read_again(&daemon, "zz");
    assert_contains(read_log(), "error: models/broken.onnx: ");
    await_failing_files(1);
    assert_null(strstr(strstr(read_log(), "again"), "\"kept\""));
    assert_string_equal(raw_call(client, INFER_ROW, "broken"), "{y " NEGATED_ROW "}");
    assert_string_equal(raw_call(client, INFER_ROW, "changed"), "{y " DOUBLED_ROW "}");
    assert_string_equal(raw_call(client, INFER_ROW, "own"), "{y " NEGATED_ROW "}");
    assert_starts(raw_call(client, INFER_ROW, "removed"), "[not_found");

    unlink(names[0]);
    kill(daemon.pid, SIGHUP);
    await_failing_files(0);
    assert_int_equal(rename("models", "elsewhere"), 0);
    kill(daemon.pid, SIGHUP);
    await_log("error: models: No such file");
    await_failing_files(1);
    assert_int_equal(raw_stat(client, "models"), 4);
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(external_data_is_read_as_a_hub_caches_it_and_watched_too) {
    write_model("graph", EXTERNAL_SCALER);
    assert_int_equal(symlink("../graph", "models/m.onnx"), 0);
    write_file("blob", (float[]){2, 2}, 8);
    assert_int_equal(symlink("../blob", "models/w.bin"), 0);
    test_daemon daemon = spawn("models", "--max-batch=absent=2");
    raw *client = open_when_ready(&daemon);
    assert_contains(read_log(), "warning: --max-batch: --models has no model \"absent\"");
    assert_string_equal(raw_call(client, INFER_ROW, "m"), "{y " DOUBLED_ROW "}");
    write_file("blob", (float[]){-1, -1, 0}, 12);
    read_again(&daemon, "zz");
    assert_string_equal(raw_call(client, INFER_ROW, "m"), "{y " NEGATED_ROW "}");
    raw_close(client);
    daemon_stop(&daemon);
}

/* Version n multiplies by n in its graph and again in its data. */
static void write_version(const char *folder, int number) {
    char path[32], script[256];
    mkdir(folder, 0700);
    snprintf(path, sizeof path, "%s/w.bin", folder);
    write_file(path, (float[]){(float)number, (float)number}, 8);
    snprintf(path, sizeof path, "%s/m.onnx", folder);
    snprintf(script, sizeof script,
             "input x float32[batch:1, 2]; external w \"w.bin\" 0 float32[2];"
             "const ballast float32[1048576]; const k float32[] {%d}; p = Mul(x, w); y = Mul(p, "
             "k); output y",
             number);
    write_model(path, script);
}

static void switch_link(int number) {
    char folder[] = {(char)('0' + number), '\0'};
    assert_int_equal(symlink(folder, "next"), 0);
    assert_int_equal(rename("next", "current"), 0);
}

static void rewrite_files(int number) {
    write_version("current", number);
}

/* Version 2 is installed, and version 4 as soon as the daemon starts to read that. The daemon takes
 * a while from there to the data, since the graph has a large constant. */
static void assert_reload_is_whole(void (*install)(int number)) {
    install(1);
    test_daemon daemon = spawn("current", NULL);
    raw *client = open_when_ready(&daemon);
    install(2);
    int watcher = inotify_init();
    assert_true(inotify_add_watch(watcher, "current/m.onnx", IN_ACCESS) >= 0);
    kill(daemon.pid, SIGHUP);
    struct inotify_event event;
    assert_int_equal(read(watcher, &event, sizeof event), sizeof event);
    install(4);
    const char *result, *old = "{y " ROW "}";
    while (strcmp(result = raw_call(client, INFER_ROW, "m"), old) == 0 &&
           !strstr(read_log(), "error: ")) /* it may meet a file that is still empty */
        usleep(1000);
    assert_true(strcmp(result, old) == 0 || strstr(result, "<00008040000000c1>") ||
                strstr(result, "<00008041000000c2>")); /* ROW times 1, 4 or 16, and not 8 */
    close(watcher);
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(a_reload_takes_one_version_when_a_link_is_switched) {
    write_version("1", 1);
    write_version("2", 2);
    write_version("4", 4);
    assert_reload_is_whole(switch_link);
}

TEST(a_reload_takes_one_version_when_the_files_are_rewritten) {
    assert_reload_is_whole(rewrite_files);
}

static void assert_start_fails(const char *path, const char *flag, const char *part) {
    test_daemon daemon = spawn(path, flag);
    int status;
    assert_int_equal(waitpid(daemon.pid, &status, 0), daemon.pid);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 1);
    assert_contains(read_log(), part);
    assert_int_equal(rmdir(daemon.folder), 0);
}

TEST(a_file_that_fails_at_the_start_ends_the_daemon_with_its_name) {
    write_text("bad.onnx", "no model");
    assert_start_fails("bad.onnx", NULL, "bad.onnx: ");
    assert_start_fails("absent.onnx", NULL, "absent.onnx: No such file");
    assert_start_fails("log", NULL, "log: expected a folder");
    write_model("m.onnx", EXTERNAL_SCALER);
    assert_start_fails("m.onnx", NULL, "m.onnx: cannot read w.bin: No such file");
    assert_int_equal(mkfifo("w.bin", 0600), 0);
    assert_start_fails("m.onnx", NULL, "w.bin: it is not a regular file");
    write_model("models/m.onnx", "input x float32[2]; external w \"../w\" 0 float32[2];"
                                 "y = Mul(x, w); output y");
    assert_start_fails("models", NULL, "not within the model's folder");
    write_model("models/m.onnx", EXTERNAL_SCALER);
    assert_int_equal(symlink("../bad.onnx", "models/w.bin"), 0);
    assert_start_fails("models", NULL, "\"w.bin\", is not within the model's folder");
    assert_start_fails("models", "--models=m.onnx", "another model of this name");
    write_model("\xff.onnx", NEGATOR);
    assert_start_fails("\xff.onnx", NULL, "UTF-8");
    write_model("large.onnx", EMBEDDER);
    assert_start_fails("large.onnx", "--max-memory=1M", "more memory than the limit");
}

TEST(a_start_names_every_bad_file_and_says_which_is_cut_short) {
    write_text("models/a.onnx", "no model");
    write_model("models/b.onnx", NEGATOR);
    write_model("models/c.onnx", EMBEDDER);
    assert_int_equal(truncate("models/c.onnx", 5000), 0);
    assert_start_fails("models", NULL, "2 of 3 files did not load");
    assert_contains(read_log(), "models/a.onnx: not an ONNX file");
    assert_contains(read_log(), "models/c.onnx: the file is cut short: it has 5000 bytes");
}

TEST(a_folder_may_be_laid_out_as_hubs_and_triton_do) {
    static const char *const folders[] = {"hub",       "triton", "triton/2", "triton/10",
                                          "triton/11", "nested", "nested/1", "nested/1/model.onnx",
                                          "plain",     "notes"};
    assert_int_equal(chdir("models"), 0);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    static const char *const served[] = {"hub/model.ONNX", "triton/10/model.onnx",
                                         "nested/1/model.onnx/model.onnx", "plain.onnx",
                                         "Loud.ONNX"};
    static const char *const others[] = {"triton/model.onnx", "triton/2/model.onnx",
                                         "plain/model.onnx", "notes/other.onnx"};
    for (size_t i = 0; i < COUNT_OF(served); i++)
        write_model(served[i], NEGATOR);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        write_model(others[i], DOUBLER);
    assert_int_equal(chdir(".."), 0);
    test_daemon daemon = spawn("models", NULL);
    raw *client = open_when_ready(&daemon);
    static const char *const names[] = {"hub", "triton", "nested", "plain", "Loud"};
    assert_int_equal(raw_stat(client, "models"), COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_string_equal(raw_call(client, INFER_ROW, names[i]), "{y " NEGATED_ROW "}");
    assert_contains(raw_call(client, "models []"), "models/triton/10/model.onnx");

    write_model("models/triton/11/model.onnx", DOUBLER);
    read_again(&daemon, "zz");
    assert_string_equal(raw_call(client, INFER_ROW, "triton"), "{y " DOUBLED_ROW "}");
    raw_close(client);
    daemon_stop(&daemon);
}

/* There are so many that the first probe is likely to come before the last of them. */
TEST(the_daemon_is_ready_once_all_models_are_loaded) {
    enum { MODELS = 200 };
    for (int i = 0; i < MODELS; i++) {
        char path[32];
        snprintf(path, sizeof path, "models/%d.onnx", i);
        write_model(path, NEGATOR);
    }
    test_daemon daemon = spawn("models", NULL);
    await_log("listening on unix");
    raw *client = raw_open(&daemon);
    raw_send(client, "[0 1 stats []]");
    for (bool is_ready = false; !is_ready;) {
        const char *answer = http_fetch(metrics_port, "GET /readyz");
        is_ready = strstr(answer, " 200 ");
        assert_true(is_ready || strstr(answer, " 503 "));
    }
    assert_contains(http_fetch(metrics_port, "GET /metrics"), "\ntensord_models 200\n");
    assert_contains(raw_outcome(client, 1), "models 200 ");
    raw_close(client);
    daemon_stop(&daemon);
}

TEST(metrics_name_only_the_operators_models_and_escape_them) {
    write_model("models/a\"} 1\n\\b.onnx", NEGATOR);
    test_daemon daemon = spawn("models", NULL);
    raw *client = open_when_ready(&daemon);
    raw_call(client, "load [{name secret model %s}]", model_tensor(NEGATOR));
    for (int i = 0; i < 3; i++)
        assert_starts(raw_call(client, INFER_ROW, i ? "'a\"} 1\n\\b'" : "secret"), "{y");
    raw_call(client, "infer [{model secret}]");
    const char *page = http_fetch(metrics_port, "GET /metrics");
#define LABEL "{model=\"a\\\"} 1\\n\\\\b\"}"
    assert_contains(page, "\ntensord_model_requests_total" LABEL " 2\n");
    assert_contains(page, "\ntensord_model_errors_total" LABEL " 0\n");
    assert_contains(page, "\ntensord_model_batch_size_count" LABEL " 2\n");
    assert_contains(page, "\ntensord_model_queue_seconds_count" LABEL " 2\n");
    assert_contains(page, "\ntensord_model_compute_seconds_count" LABEL " 2\n");
    assert_contains(page, "\ntensord_model_requests_total{model=\"\"} 2\n");
    assert_contains(page, "\ntensord_model_errors_total{model=\"\"} 1\n");
    assert_null(strstr(page, "secret"));
    assert_null(strstr(read_log(), "\n\\b"));
    raw_close(client);
    daemon_stop(&daemon);
}

#define FOLDER_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(sighup_loads_what_is_new_or_changed_and_keeps_what_fails),
        FOLDER_TEST(external_data_is_read_as_a_hub_caches_it_and_watched_too),
        FOLDER_TEST(a_reload_takes_one_version_when_a_link_is_switched),
        FOLDER_TEST(a_reload_takes_one_version_when_the_files_are_rewritten),
        FOLDER_TEST(a_file_that_fails_at_the_start_ends_the_daemon_with_its_name),
        FOLDER_TEST(a_start_names_every_bad_file_and_says_which_is_cut_short),
        FOLDER_TEST(a_folder_may_be_laid_out_as_hubs_and_triton_do),
        FOLDER_TEST(the_daemon_is_ready_once_all_models_are_loaded),
        FOLDER_TEST(metrics_name_only_the_operators_models_and_escape_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
