/* Something that has yet to happen, and those who wait for it. For the loop thread only. */
#pragma once

#include "server/base/list.h"

struct event {
    list waiters;
};

struct waiter {
    list link; /* in no list unless it waits */
    void (*wake)(struct waiter *waiter);
};

static inline void event_init(struct event *event) {
    list_init(&event->waiters);
}

static inline void event_await(struct event *event, struct waiter *waiter) {
    list_append(&event->waiters, &waiter->link);
}

/* Wakes each waiter once, in the order in which they came. */
static inline void event_signal(struct event *event) {
    LIST_EACH (link, &event->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        list_remove(link);
        waiter->wake(waiter);
    }
}
