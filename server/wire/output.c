#include "server/wire/output.h"

#include "server/base/units.h"

#include <string.h>

/* Up to a page of a tensor's bytes are copied after all, so that small responses share pages. */
enum { PAGE_BYTES = 4096 };

/* Packed bytes, then perhaps bytes of another block, after which the page takes no more. */
struct page {
    list link;
    size_t length;
    void *block;
    struct iovec attached;
    char bytes[PAGE_BYTES];
};

/* There must be one. */
static struct page *last_page(const struct output *output) {
    return CONTAINER_OF(output->pages.previous, struct page, link);
}

static bool has_room(const struct output *output) {
    return !list_is_empty(&output->pages) && !last_page(output)->block &&
           last_page(output)->length < PAGE_BYTES;
}

static struct page *add_page(struct output *output) {
    struct page *fresh = budget_overdraw(output->budget, sizeof *fresh);
    if (!fresh) {
        output->sealed = output->starved = true;
        output->unsent = output->message_start;
        return NULL;
    }
    fresh->length = 0;
    fresh->block = NULL;
    fresh->attached = (struct iovec){0};
    list_init(&fresh->link);
    list_append(&output->pages, &fresh->link);
    return fresh;
}

static void remove_page(struct page *spent) {
    list_remove(&spent->link);
    block_release(spent->block);
    block_release(spent);
}

static int append(void *context, const char *bytes, size_t length) {
    struct output *output = context;
    while (length > 0 && !output->sealed) {
        struct page *last = has_room(output) ? last_page(output) : add_page(output);
        if (!last)
            break;
        size_t part = MIN(length, PAGE_BYTES - last->length);
        memcpy(last->bytes + last->length, bytes, part);
        last->length += part;
        output->unsent += part;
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

void output_init(struct output *output, struct budget *budget) {
    *output = (struct output){.budget = budget};
    msgpack_packer_init(&output->packer, output, append);
    list_init(&output->pages);
}

void output_clear(struct output *output) {
    LIST_EACH (link, &output->pages)
        remove_page(CONTAINER_OF(link, struct page, link));
    output->unsent = output->sent = 0;
    output->sealed = true;
}

static msgpack_packer *begin_message(struct output *output) {
    output->message_start = output->unsent;
    return &output->packer;
}

static msgpack_packer *begin_response(struct output *output, uint32_t id) {
    msgpack_packer *packer = begin_message(output);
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

msgpack_packer *output_response(struct output *output, uint32_t id) {
    msgpack_pack_nil(begin_response(output, id));
    return &output->packer;
}

msgpack_packer *output_notification(struct output *output, const char *name) {
    return begin_notification(begin_message(output), name);
}

void output_bytes(struct output *output, void *block, const void *data, size_t length) {
    msgpack_pack_bin(&output->packer, length);
    if (length <= PAGE_BYTES) {
        append(output, data, length);
    } else if (!output->sealed) {
        struct page *last = last_page(output);
        last->block = block_retain(block);
        last->attached = (struct iovec){(void *)data, length};
        output->unsent += length;
    }
}

void output_tensor(struct output *output, void *block, const td_tensor *tensor, const void *data) {
    td_write_tensor_head(&output->packer, tensor, 1);
    td_write_string(&output->packer, "data");
    output_bytes(output, block, data, td_tensor_bytes(tensor));
}

/* A short one is copied, so that many short responses still share pages. */
void output_append(struct output *output, struct output *draft) {
    if (draft->unsent > PAGE_BYTES && !output->sealed) {
        list_append_all(&output->pages, &draft->pages);
        output->unsent += draft->unsent;
    } else if (draft->unsent > 0) {
        append(output, last_page(draft)->bytes, last_page(draft)->length);
    }
    output_clear(draft);
}

size_t output_cost(const struct output *draft) {
    return align_up(draft->unsent, PAGE_BYTES) / PAGE_BYTES * budget_cost(sizeof(struct page));
}

void write_text_entry(msgpack_packer *packer, const char *key, const char *text) {
    td_write_string(packer, key);
    if (text)
        td_write_string(packer, text);
    else
        msgpack_pack_nil(packer);
}

void write_count_entry(msgpack_packer *packer, const char *key, uint64_t count) {
    td_write_string(packer, key);
    msgpack_pack_uint64(packer, count);
}

void output_refusal(struct output *output, uint32_t id, const td_error *error) {
    write_error(begin_response(output, id), error);
    msgpack_pack_nil(&output->packer);
}

short_message pack_fatal(const td_error *error) {
    short_message packed = {0};
    write_error(begin_notification(&(msgpack_packer){&packed, append_short}, "fatal"), error);
    return packed;
}

void output_fatal(struct output *output, const td_error *error) {
    write_error(output_notification(output, "fatal"), error);
    output->sealed = true;
}

size_t output_gather(const struct output *output, struct iovec *pieces, size_t capacity) {
    size_t count = 0, skipped = output->sent, left = output->unsent;
    for (list *link = output->pages.next; left > 0 && count + 2 <= capacity; link = link->next) {
        struct page *next = CONTAINER_OF(link, struct page, link);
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

void output_consume(struct output *output, size_t bytes) {
    output->unsent -= bytes;
    output->sent += bytes;
    LIST_EACH (link, &output->pages) {
        struct page *first = CONTAINER_OF(link, struct page, link);
        if (output->sent < first->length + first->attached.iov_len)
            break;
        output->sent -= first->length + first->attached.iov_len;
        remove_page(first);
    }
}
