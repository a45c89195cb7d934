/* How threads share the items of a phase: in one work range for each, from which they claim a few
 * at a time. All times here are the kernels' estimates. */
#pragma once

#include "kernels/counts.h"

#include <stdbool.h>

#define LEAST_RANGE_NS 1.5e3 /* less is not worth moving its data to another core */
#define LEAST_CLAIM_NS 1.5e3 /* less is mostly the cost of claiming */
#define MOST_CLAIM_NS 1e5    /* bounds the wait for a time slice, a cancellation or a poll */

/* With more ranges than this, complete items are first counted for each group of so many, since
 * additions to one count would queue up. */
enum { GROUP_RANGES = 8 };

typedef struct {
    int64_t items;
    int range_count;
    int64_t least_claim, most_claim;
} claim_rule;

/* The most threads that this much work is worth spreading over. */
static inline int threads_worth(double duration_ns, int threads) {
    return duration_ns >= threads * LEAST_RANGE_NS
               ? threads
               : (int)larger((int64_t)(duration_ns / LEAST_RANGE_NS), 1);
}

static inline claim_rule claim_rule_for(int64_t items, double item_ns, int threads) {
    item_ns = item_ns > 0.01 ? item_ns : 0.01;
    return (claim_rule){items, (int)smaller(threads_worth((double)items * item_ns, threads), items),
                        1 + (int64_t)(LEAST_CLAIM_NS / item_ns),
                        1 + (int64_t)(MOST_CLAIM_NS / item_ns)};
}

static inline range work_range(const claim_rule *rule, int index) {
    return (range){rule->items * index / rule->range_count,
                   rule->items * (index + 1) / rule->range_count};
}

/* The items in the group of range number `index`. */
static inline int64_t group_items(const claim_rule *rule, int index) {
    int first = index - index % GROUP_RANGES;
    int last = (int)smaller(first + GROUP_RANGES, rule->range_count) - 1;
    return work_range(rule, last).last - work_range(rule, first).first;
}

/* Half of what is left of a range, so that claims shrink, and threads finish together. With nobody
 * to share with, it is as much as is allowed. */
static inline int64_t claim_size(const claim_rule *rule, int64_t left, bool alone) {
    return smaller(left, clamp(alone ? left : (left + 1) / 2, rule->least_claim, rule->most_claim));
}
