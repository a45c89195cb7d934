/* A circular list whose links lie in its members. A link that is in no list points to itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct list {
    struct list *next, *previous;
} list;

#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

/* The body may remove `link`, and no other. */
#define LIST_EACH(link, head)                                                   \
    for (list * (link) = (head)->next, *after = (link)->next; (link) != (head); \
         (link) = after, after = (link)->next)

static inline void list_init(list *head) {
    head->next = head->previous = head;
}

static inline bool list_is_empty(const list *head) {
    return head->next == head;
}

static inline void list_remove(list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Moves `link` to the end of a list, from wherever it is. */
static inline void list_append(list *head, list *link) {
    list_remove(link);
    *link = (list){.next = head, .previous = head->previous};
    head->previous->next = link;
    head->previous = link;
}

/* Moves every member of `from` to the end of `head`. */
static inline void list_append_all(list *head, list *from) {
    if (list_is_empty(from))
        return;
    from->next->previous = head->previous;
    from->previous->next = head;
    head->previous->next = from->next;
    head->previous = from->previous;
    list_init(from);
}
