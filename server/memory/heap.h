/* An allocator that charges the budget, for one model or one plan. Any thread may use it. */
#pragma once

#include "graph/arena.h"
#include "proto/error.h"
#include "server/memory/budget.h"

struct heap {
    struct allocator allocator;
    struct budget *budget;
    size_t limit;    /* what it could hold if the daemon had no other client */
    size_t expected; /* a guess at what it will hold, where that is known; see budget_charge_part */
    _Atomic(const struct heap *) neighbour;

    atomic_size_t bytes;    /* charged to the budget */
    atomic_bool over_limit; /* it has refused a block because of `limit` */
};

/* `held_elsewhere` is what its user needs of the budget at the same time. */
void heap_init(struct heap *heap, struct budget *budget, size_t held_elsewhere);

/* Says which other heap's blocks its user needs at the same time, if any, and forgets a refusal. */
void heap_set_neighbour(struct heap *heap, const struct heap *neighbour);

/* Every block has been released. */
void heap_destroy(const struct heap *heap);

/* Has malloc return to the system what any heap has freed since the last call. It does not wait. */
void heaps_trim(void);

/* Turns `overloaded` into `too_large` if a retry cannot help. `what` is the message's subject. */
void heap_explain(const struct heap *heap, const char *what, td_error *error);
