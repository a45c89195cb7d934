#include "server/wire/output.h"

#include "server/base/units.h"

#include <string.h>

enum { PAGE_BYTES = 4096 };

/* Packed bytes, then perhaps bytes of another block, after which the page takes no more. */
typedef struct {
    list link;
    size_t length;
    void *block;
    struct iovec attached;
    char bytes[PAGE_BYTES];
} page;

static page *last_page(const output *out) {
    return list_is_empty(&out->pages) ? NULL : CONTAINER_OF(out->pages.previous, page, link);
}

static page *add_page(output *out) {
    page *fresh = budget_overdraw(out->memory, sizeof *fresh);
    if (!fresh) {
        out->sealed = out->starved = true;
        out->unsent = out->message_start;
        return NULL;
    }
    fresh->length = 0;
    fresh->block = NULL;
    fresh->attached = (struct iovec){0};
    list_init(&fresh->link);
    list_append(&out->pages, &fresh->link);
    return fresh;
}

static void remove_page(page *spent) {
    list_remove(&spent->link);
    block_release(spent->block);
    block_release(spent);
}

static int append(void *context, const char *bytes, size_t length) {
    output *out = context;
    page *open = last_page(out);
    if (open && !open->block && !out->sealed && length == 1 && open->length < PAGE_BYTES) {
        open->bytes[open->length++] = *bytes; /* Most of what msgpack-c writes is single bytes. */
        out->unsent++;
        return 0;
    }
    while (length > 0 && !out->sealed) {
        page *last = last_page(out);
        if ((!last || last->block || last->length == PAGE_BYTES) && !(last = add_page(out)))
            break;
        size_t part = MIN(length, PAGE_BYTES - last->length);
        memcpy(last->bytes + last->length, bytes, part);
        last->length += part;
        out->unsent += part;
        bytes += part;
        length -= part;
    }
    return 0;
}

static int append_short(void *context, const char *bytes, size_t length) {
    short_message *packed = context;
    memcpy(packed->bytes + packed->length, bytes, length);
    packed->length += length;
    return 0;
}

void output_init(output *out, budget *memory) {
    *out = (output){.memory = memory};
    msgpack_packer_init(&out->packer, out, append);
    list_init(&out->pages);
}

void output_clear(output *out) {
    LIST_EACH (link, &out->pages)
        remove_page(CONTAINER_OF(link, page, link));
    out->unsent = out->sent = 0;
    out->sealed = true;
}

static msgpack_packer *begin_message(output *out) {
    out->message_start = out->unsent;
    return &out->packer;
}

static msgpack_packer *begin_response(output *out, uint32_t id) {
    msgpack_packer *packer = begin_message(out);
    msgpack_pack_array(packer, 4);
    msgpack_pack_uint8(packer, TD_RESPONSE);
    msgpack_pack_uint32(packer, id);
    return packer;
}

static msgpack_packer *begin_notification(msgpack_packer *packer, const char *name) {
    msgpack_pack_array(packer, 3);
    msgpack_pack_uint8(packer, TD_NOTIFICATION);
    td_write_string(packer, name);
    return packer;
}

static void write_error(msgpack_packer *packer, const td_error *error) {
    msgpack_pack_array(packer, 2);
    td_write_string(packer, td_code_name(error->code));
    td_write_string(packer, error->message);
}

msgpack_packer *output_response(output *out, uint32_t id) {
    msgpack_pack_nil(begin_response(out, id));
    return &out->packer;
}

msgpack_packer *output_notification(output *out, const char *name) {
    return begin_notification(begin_message(out), name);
}

void output_bytes(output *out, void *block, const void *data, size_t length) {
    msgpack_pack_bin(&out->packer, length);
    if (length <= PAGE_BYTES) {
        append(out, data, length);
    } else if (!out->sealed) {
        page *last = last_page(out);
        last->block = block_retain(block);
        last->attached = (struct iovec){(void *)data, length};
        out->unsent += length;
    }
}

void output_tensor(output *out, uint32_t id, void *block, const td_tensor *tensor) {
    short_message *head = &out->result_head;
    if (tensor->dtype != out->last_result.dtype || !td_same_shape(tensor, &out->last_result)) {
        out->last_result = *tensor;
        head->length = 0;
        msgpack_packer packer = {head, append_short};
        td_write_tensor_head(&packer, tensor, 1);
        td_write_string(&packer, "data");
    }
    output_response(out, id);
    append(out, head->bytes, head->length);
    output_bytes(out, block, tensor->data, td_tensor_bytes(tensor));
}

void output_refusal(output *out, uint32_t id, const td_error *error) {
    write_error(begin_response(out, id), error);
    msgpack_pack_nil(&out->packer);
}

short_message pack_fatal(const td_error *error) {
    short_message packed = {0};
    write_error(begin_notification(&(msgpack_packer){&packed, append_short}, "fatal"), error);
    return packed;
}

void output_fatal(output *out, const td_error *error) {
    write_error(output_notification(out, "fatal"), error);
    out->sealed = true;
}

size_t output_gather(const output *out, struct iovec *pieces, size_t capacity) {
    size_t count = 0, skipped = out->sent, left = out->unsent;
    for (list *link = out->pages.next; left > 0 && count + 2 <= capacity; link = link->next) {
        page *next = CONTAINER_OF(link, page, link);
        const struct iovec parts[] = {{next->bytes, next->length}, next->attached};
        for (size_t i = 0; i < LENGTH_OF(parts); i++) {
            size_t start = MIN(skipped, parts[i].iov_len);
            size_t length = MIN(left, parts[i].iov_len - start);
            if (length > 0)
                pieces[count++] = (struct iovec){(char *)parts[i].iov_base + start, length};
            skipped -= start;
            left -= length;
        }
    }
    return count;
}

void output_consume(output *out, size_t bytes) {
    out->unsent -= bytes;
    out->sent += bytes;
    LIST_EACH (link, &out->pages) {
        page *first = CONTAINER_OF(link, page, link);
        if (out->sent < first->length + first->attached.iov_len)
            break;
        out->sent -= first->length + first->attached.iov_len;
        remove_page(first);
    }
}
