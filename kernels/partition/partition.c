#include "kernels/partition/partition.h"

#include <math.h>

enum {
    MIN_ITEM_NS = 30000,
    MAX_ITEM_NS = 1200000,
    MERGE_PHASE_NS = 1500,        /* the barrier that any split of K costs */
    MAX_PARTIAL_BYTES = 32 << 20, /* exceeded only if nothing else will shorten an item */
};

/* The time to write a byte of a partial result and read it again. */
static const double PARTIAL_BYTE_NS = 0.15;

struct search {
    const partition_spec *spec;
    const void *state;
    double split_bytes; /* the partial results of one split */
};

typedef struct {
    struct partition partition;
    double cost; /* all the work, and the wait for the last item */
} candidate;

static void set_size(struct partition *partition, int axis, int64_t size) {
    partition->size.axes[axis] = smaller(size, partition->shape.axes[axis]);
    partition->counts.axes[axis] = divide_up(partition->shape.axes[axis], size);
}

static void set_count(struct partition *partition, const extents *align, int axis, int64_t count) {
    int64_t size = divide_up(partition->shape.axes[axis], count);
    set_size(partition, axis, round_up(size, larger(align->axes[axis], 1)));
}

static int64_t volume_from(const extents *size, int first_axis) {
    int64_t volume = 1;
    for (int axis = first_axis; axis < BOX_AXES; axis++)
        volume *= size->axes[axis];
    return volume;
}

static int64_t max_splits(const struct partition *partition) {
    return clamp(divide_up(partition->k, partition->k_align), 1, MAX_SPLITS);
}

static candidate assess(const struct search *search, struct partition partition) {
    partition.boxes = extents_volume(&partition.counts);
    int64_t longest = length_of(partition_split(&partition, 0));
    partition.item_ns = search->spec->cost(search->state, &partition.size, longest);
    double splits = (double)partition.splits;
    double cost = ((double)partition.boxes * splits + 1) * partition.item_ns;
    if (partition.splits > 1)
        cost += MERGE_PHASE_NS + splits * search->split_bytes * PARTIAL_BYTE_NS;
    return (candidate){partition, cost};
}

/* The cheapest way to make twice as many items. Its cost is infinite if there is none. */
static candidate best_halving(const struct search *search, const struct partition *partition) {
    const partition_spec *spec = search->spec;
    candidate best = {.cost = INFINITY};
    for (int axis = 0; axis < BOX_AXES; axis++) {
        if (partition->size.axes[axis] <= larger(spec->align.axes[axis], 1))
            continue;
        struct partition halved = *partition;
        set_count(&halved, &spec->align, axis, 2 * partition->counts.axes[axis]);
        candidate next = assess(search, halved);
        if (next.cost < best.cost)
            best = next;
    }
    struct partition split = *partition;
    split.splits = smaller(2 * split.splits, max_splits(partition));
    bool fits = (double)split.splits * search->split_bytes <= MAX_PARTIAL_BYTES;
    if (spec->splits || split.splits == partition->splits || (!fits && isfinite(best.cost)))
        return best;
    candidate next = assess(search, split);
    return next.cost < best.cost ? next : best;
}

struct partition partition_grid(const partition_spec *spec, const void *state,
                                int64_t partial_bytes) {
    struct search search = {spec, state,
                            (double)extents_volume(&spec->shape) * (double)partial_bytes};
    struct partition coarsest = {
        .shape = spec->shape, .k = spec->k, .k_align = larger(spec->k_align, 1)};
    for (int axis = 0; axis < BOX_AXES; axis++) {
        int64_t max = spec->max.axes[axis];
        set_count(&coarsest, &spec->align, axis, max ? divide_up(spec->shape.axes[axis], max) : 1);
    }
    int64_t fewest = spec->max_k ? divide_up(spec->k, spec->max_k) : 1;
    coarsest.splits = clamp(spec->splits ? spec->splits : fewest, 1, max_splits(&coarsest));

    candidate now = assess(&search, coarsest);
    while (now.partition.item_ns > (spec->min_item_ns > 0 ? spec->min_item_ns : MIN_ITEM_NS)) {
        candidate next = best_halving(&search, &now.partition);
        if (isinf(next.cost) || (now.partition.item_ns <= MAX_ITEM_NS && next.cost >= now.cost))
            break;
        now = next;
    }
    partition_for_threads(&now.partition, spec, state);
    return now.partition;
}

/* The time until the last thread is done, where one of them is a part of an item late. Repeated
 * work counts once more, since it is lost for good when requests compete for the threads. */
static double shared_ns(const struct partition *partition, int threads) {
    const double lateness = 0.25, work_weight = 0.5;
    int64_t items = capped_product(partition->boxes, partition->splits);
    return partition->item_ns *
           ((double)divide_up(items, threads) + lateness + work_weight * (double)items / threads);
}

static double work_ns(const struct partition *partition) {
    return (double)partition->boxes * partition->item_ns;
}

static struct partition with_count(const struct search *search, struct partition partition,
                                   int axis, int64_t count) {
    set_count(&partition, &search->spec->align, axis, count);
    return assess(search, partition).partition;
}

/* Goes on halving the boxes along the axis that repeats the least work. On the way it also tries
 * the counts that just fill a round of items, one for each thread. */
void partition_for_threads(struct partition *partition, const partition_spec *spec,
                           const void *state) {
    enum { ENOUGH_ROUNDS = 4 };
    const struct search search = {spec, state};
    const int threads = spec->threads;
    if (threads > 2)
        partition->joined = partition->size;
    const double shortest_ns = (spec->min_item_ns > 0 ? spec->min_item_ns : MIN_ITEM_NS) / 2;
    for (struct partition now = *partition, next; threads > 2; now = next) {
        int64_t items = capped_product(now.boxes, now.splits);
        if (items >= (int64_t)ENOUGH_ROUNDS * threads || now.item_ns <= shortest_ns)
            return;
        next = now;
        for (int axis = 0; axis < BOX_AXES; axis++) {
            if (now.size.axes[axis] <= larger(spec->align.axes[axis], 1))
                continue;
            int64_t count = now.counts.axes[axis];
            int64_t filling = smaller(round_up(items + 1, threads) / (items / count), 2 * count);
            struct partition tried[] = {with_count(&search, now, axis, 2 * count),
                                        with_count(&search, now, axis, filling)};
            for (int i = 0; i < 2; i++) {
                if (shared_ns(&tried[i], threads) < shared_ns(partition, threads))
                    *partition = tried[i];
            }
            if (next.boxes == now.boxes || work_ns(&tried[0]) < work_ns(&next))
                next = tried[0];
        }
        if (next.boxes == now.boxes)
            return;
    }
}

struct partition partition_in_order(const extents *shape, int64_t max_outputs) {
    struct partition partition = {*shape, *shape, {{1, 1, 1, 1, 1}}, .splits = 1, .k_align = 1};
    partition_for_streaming(&partition, &(extents){{0}}, max_outputs);
    return partition;
}

void partition_for_streaming(struct partition *partition, const extents *align,
                             int64_t max_outputs) {
    int axis = 0;
    for (; volume_from(&partition->shape, axis + 1) > max_outputs; axis++)
        set_size(partition, axis, 1);
    int64_t fit = max_outputs / volume_from(&partition->shape, axis + 1);
    if (fit < partition->size.axes[axis]) {
        int64_t unit = larger(align->axes[axis], 1);
        int64_t power = INT64_C(1) << (63 - __builtin_clzll((uint64_t)fit));
        set_size(partition, axis, fit < unit ? power : fit / unit * unit);
    }
    partition->joined = (extents){0};
    partition->boxes = extents_volume(&partition->counts);
    partition->group_boxes = volume_from(&partition->counts, axis + 1);
}

box partition_box(const struct partition *partition, int64_t index) {
    box outputs;
    for (int axis = BOX_AXES - 1; axis >= 0; axis--) {
        int64_t count = partition->counts.axes[axis], number = 0;
        /* Most axes are not cut, and a division is slow. */
        if (count > 1) {
            number = index % count;
            index /= count;
        }
        outputs.axes[axis] =
            block_of(number, partition->size.axes[axis], partition->shape.axes[axis]);
    }
    return outputs;
}

box partition_take(const struct partition *partition, range *boxes) {
    box outputs = partition_box(partition, boxes->first);
    int64_t taken = 1;
    for (int axis = BOX_AXES - 1; axis >= 0 && partition->joined.axes[axis] > 0; axis--) {
        int64_t size = partition->size.axes[axis], joined = partition->joined.axes[axis];
        range *along = &outputs.axes[axis];
        int64_t rest = partition->shape.axes[axis] - along->first;
        int64_t count = rest <= joined ? divide_up(rest, size) : joined / size;
        count = smaller(count, length_of(*boxes) / taken);
        along->last = along->first + smaller(count * size, rest);
        taken *= count;
        if (count < partition->counts.axes[axis])
            break;
    }
    boxes->first += taken;
    return outputs;
}

range partition_split(const struct partition *partition, int64_t split) {
    if (partition->splits == 1)
        return (range){0, partition->k};
    int64_t units = divide_up(partition->k, partition->k_align);
    int64_t each = units / partition->splits, longer = units % partition->splits;
    int64_t first = split * each + smaller(split, longer), last = first + each + (split < longer);
    return (range){first * partition->k_align, smaller(last * partition->k_align, partition->k)};
}

int64_t partition_offset(const struct partition *partition, const box *outputs) {
    int64_t offset = 0;
    for (int axis = 0; axis < BOX_AXES; axis++)
        offset = offset * partition->shape.axes[axis] + outputs->axes[axis].first;
    return offset;
}

int64_t partition_group_offset(const struct partition *partition, int64_t group) {
    box outputs = partition_box(partition, group * partition->group_boxes);
    return partition_offset(partition, &outputs);
}
