#include "tests/client/support.h"

td_error error;

void check_ok(bool ok, const char *file, int line) {
    if (!ok)
        fail_msg("%s:%d: %s: %s", file, line, td_code_name(error.code), error.message);
}

void check_error(const td_error *got, td_code code, const char *part, const char *file, int line) {
    if (!got || got->code != code || !strstr(got->message, part))
        fail_msg("%s:%d: expected %s with \"%s\", got %s: %s", file, line, td_code_name(code), part,
                 got ? td_code_name(got->code) : "no error", got ? got->message : "");
}

void check_reply(td_client *client, td_code code, const char *part, const char *file, int line) {
    td_reply *reply = td_receive(client, -1);
    check_error(reply ? &reply->error : NULL, code, part, file, line);
    td_release(client, reply);
}

td_client *connect_to(const char *address, const td_settings *settings) {
    td_client *client = td_connect_with(address, settings, &error);
    assert_ok(client);
    return client;
}

void fill_pattern(const td_tensor *tensor) {
    for (size_t i = 0, size = td_tensor_bytes(tensor); i < size; i++)
        ((uint8_t *)tensor->data)[i] = pattern_at(i);
}

void assert_pattern(const void *bytes, size_t offset, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (((const uint8_t *)bytes)[i] != pattern_at(offset + i))
            fail_msg("the byte at %zu is wrong", offset + i);
    }
}

td_tensor new_plane(int64_t height, int64_t width) {
    td_tensor plane = {TD_UINT8, 2, {height, width}, malloc((size_t)(height * width) + 1)};
    fill_pattern(&plane);
    return plane;
}

void assert_padded(const td_tensor *x, const td_tensor *y) {
    int64_t height = x->shape[0], width = x->shape[1];
    assert_true(y->dtype == TD_UINT8 && y->rank == 2);
    assert_true(y->shape[0] == height + 2 && y->shape[1] == width + 2);
    const uint8_t *in = x->data, *out = y->data;
    for (int64_t row = -1; row <= height; row++) {
        for (int64_t column = -1; column <= width; column++) {
            bool inside = row >= 0 && row < height && column >= 0 && column < width;
            if (*out++ != (inside ? in[row * width + column] : 0))
                fail_msg("the pixel from %d, %d is wrong", (int)row, (int)column);
        }
    }
}

int64_t daemon_figure(td_client *client, const char *name) {
    td_reply *stats = td_query(client, "stats", NULL, &error);
    assert_ok(stats);
    td_value figure = *td_member(&stats->value, name);
    td_release(client, stats);
    assert_int_equal(figure.type, TD_INT);
    return figure.integer;
}

void await_figure(td_client *client, const char *name, int64_t least, int64_t most) {
    for (int waited_ms = 0;; waited_ms++, usleep(1000)) {
        int64_t figure = daemon_figure(client, name);
        if (figure >= least && figure <= most)
            return;
        if (waited_ms > PATIENCE_MS)
            fail_msg("%s stays at %jd", name, (intmax_t)figure);
    }
}
