#include "tests/fuzz/call_seeds.h"

#include "proto/message.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/target.h"
#include "tests/notation.h"
#include "tests/testing.h"

static void write_label(msgpack_packer *packer, size_t step) {
    td_write_text(packer, (td_text){&"abcdefgh"[step], 1});
}

static void write_tensor(msgpack_packer *packer, const td_tensor *tensor, bool is_inline) {
    static const char zeros[4096];
    if (!is_inline) {
        td_write_shared_tensor(packer, tensor, 1, 0);
        return;
    }
    REQUIRE(td_tensor_bytes(tensor) <= sizeof zeros);
    td_write_tensor_head(packer, tensor, 1);
    td_write_string(packer, "data");
    msgpack_pack_bin_with_body(packer, zeros, td_tensor_bytes(tensor));
}

static void write_value(msgpack_packer *packer, const argument *arg, bool is_inline) {
    const attribute *given = &arg->value;
    if (arg->kind == GIVEN_TENSOR) {
        write_tensor(packer, &arg->tensor, is_inline);
    } else if (arg->kind == GIVEN_TENSORS) {
        msgpack_pack_array(packer, arg->count);
        for (size_t i = 0; i < arg->count; i++)
            write_tensor(packer, &arg->tensors[i], is_inline);
    } else if (arg->kind == GIVEN_RESULT) {
        write_label(packer, arg->step);
    } else if (given->kind == ATTRIBUTE_TEXT) {
        td_write_text(packer, given->text);
    } else if (given->kind == ATTRIBUTE_BOOL) {
        (given->flag ? msgpack_pack_true : msgpack_pack_false)(packer);
    } else if (given->kind == ATTRIBUTE_NUMBER) {
        msgpack_pack_double(packer, given->number);
    } else {
        msgpack_pack_array(packer, given->list.count);
        for (size_t i = 0; i < given->list.count; i++)
            msgpack_pack_int64(packer, (int64_t)given->list.items[i]);
    }
}

static void write_args(msgpack_packer *packer, const call *made, bool is_inline) {
    msgpack_pack_map(packer, made->count);
    for (const argument *arg = made->args; arg < made->args + made->count; arg++) {
        td_write_text(packer, arg->name);
        write_value(packer, arg, is_inline);
    }
}

static void write_steps(msgpack_packer *packer, const composition *made, bool is_inline) {
    msgpack_pack_map(packer, 1);
    td_write_string(packer, "steps");
    msgpack_pack_array(packer, made->count);
    for (size_t i = 0; i < made->count; i++) {
        msgpack_pack_map(packer, 3);
        td_write_string(packer, "op");
        td_write_string(packer, made->calls[i].op);
        td_write_string(packer, "as");
        write_label(packer, i);
        td_write_string(packer, "args");
        write_args(packer, &made->calls[i], is_inline);
    }
}

static void add_request(const composition *made, const uint8_t *choices, size_t size) {
    static const char *const options[] = {"{}", "{stream: true}", "{dry_run: true}",
                                          "{store: kept}", "{out: {region: 1, offset: 65536}}"};
    (void)choices, (void)size;
    bool is_inline = seed_count % 4 == 0;
    msgpack_sbuffer bytes = {0}, chosen = notation_bytes(options[seed_count % COUNT_OF(options)]);
    msgpack_packer packer = {&bytes, msgpack_sbuffer_write};
    msgpack_pack_array(&packer, 4);
    msgpack_pack_uint8(&packer, TD_REQUEST);
    msgpack_pack_uint8(&packer, 1);
    td_write_string(&packer, made->count > 1 ? "run" : made->calls[0].op);
    msgpack_pack_array(&packer, 2);
    if (made->count > 1)
        write_steps(&packer, made, is_inline);
    else
        write_args(&packer, &made->calls[0], is_inline);
    msgpack_sbuffer_write(&bytes, chosen.data, chosen.size);
    add_seed(bytes.data, bytes.size);
    msgpack_sbuffer_destroy(&chosen);
    msgpack_sbuffer_destroy(&bytes);
}

void add_call_seeds(void) {
    compose_examples(add_request);
}
