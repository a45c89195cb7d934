#include "kernels/partition/split_k.h"

/* The splits' partial results lie one after the other in the workspace. If there are more than
 * FAN_IN splits, a phase first merges each FAN_IN of them into their first. */
enum { FAN_IN = 4096, MERGE_ITEM_NS = 8000 };
_Static_assert(MAX_SPLITS <= FAN_IN * FAN_IN, "two levels of merging are enough");

static extents row_major_strides(const extents *shape) {
    extents strides = {.columns = 1};
    for (int axis = BOX_AXES - 1; axis > 0; axis--)
        strides.axes[axis - 1] = strides.axes[axis] * shape->axes[axis];
    return strides;
}

static void *partial_at(const struct split_k *split_k, const struct work *work, int64_t split,
                        int64_t offset) {
    int64_t index = split * extents_volume(&split_k->partition.shape) + offset;
    return (char *)work->workspace + index * split_k->spec.partial_bytes;
}

/* The fields that all of a phase's items share. */
static struct work_item start_items(const void *state, const struct work *work, bool is_final) {
    const struct split_k *split_k = state;
    bool is_strided = is_final && split_k->spec.result_strides;
    return (struct work_item){.k = {0, split_k->partition.k},
                              .is_final = is_final,
                              .strides = is_strided ? split_k->spec.result_strides(state, work)
                                                    : row_major_strides(&split_k->partition.shape),
                              .inputs = work->inputs,
                              .packed = work->packed,
                              .scratch = work->scratch,
                              .work = work};
}

static void place_item(const struct split_k *split_k, struct work_item *item, box outputs,
                       int64_t split) {
    item->box = outputs;
    item->offset = partition_offset(&split_k->partition, &outputs);
    if (!item->is_final) {
        item->output = partial_at(split_k, item->work, split, item->offset);
        return;
    }
    int64_t index = -item->work->output_start;
    for (int axis = 0; axis < BOX_AXES; axis++)
        index += outputs.axes[axis].first * item->strides.axes[axis];
    item->output = (element *)((char *)item->work->output + index * split_k->result_bytes);
}

static void run_items(const void *state, const struct work *work) {
    const struct split_k *split_k = state;
    const struct partition *partition = &split_k->partition;
    struct work_item item =
        start_items(state, work, partition->splits == 1 && !split_k->spec.to_workspace);
    for (int64_t split = work->first / partition->boxes; split * partition->boxes < work->last;
         split++) {
        int64_t start = split * partition->boxes;
        item.k = partition_split(partition, split);
        for (range boxes = {larger(work->first - start, 0),
                            smaller(work->last - start, partition->boxes)};
             length_of(boxes) > 0;) {
            place_item(split_k, &item, partition_take(partition, &boxes), split);
            split_k->spec.run(state, &item);
        }
    }
}

/* As many lanes as make a vector of doubles. gcc would keep a wider one on the stack. */
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef element narrow __attribute__((vector_size(VECTOR_BYTES / sizeof(double) * ELEMENT_BYTES)));
enum { NARROWS = 8 / ELEMENT_BYTES, NARROW_LANES = LANES / NARROWS };

#define LANE_OF(lane, narrows) (narrows)[(lane) / NARROW_LANES][(lane) % NARROW_LANES]

/* Adds in double precision, so that the total is rounded once. */
ALWAYS_INLINE vec sum_splits(const struct partials *partials, int64_t first, int64_t lanes) {
    const element *from = (const element *)partials->first + first;
    doubles totals[NARROWS] = {0};
    narrow halves[NARROWS];
    for (int64_t split = 0; split < partials->splits; split++) {
        vec sums = vec_load_up_to(from + split * partials->stride, lanes);
        UNROLL
        for (int i = 0; i < NARROWS; i++) {
            memcpy(&halves[i], (char *)&sums + (size_t)i * sizeof(narrow), sizeof(narrow));
            totals[i] += __builtin_convertvector(halves[i], doubles);
        }
    }
    UNROLL
    for (int i = 0; i < NARROWS; i++)
        halves[i] = __builtin_convertvector(totals[i], narrow);
    return vec_plain_nan((vec){EACH_LANE(LANE_OF, halves)});
}

static void merge_sums(const void *state, void *to, const struct partials *partials) {
    (void)state;
    int64_t i = 0, count = partials->count;
    for (; i + LANES <= count; i += LANES)
        vec_store((element *)to + i, sum_splits(partials, i, LANES));
    if (i < count)
        vec_store_first((element *)to + i, sum_splits(partials, i, count - i), count - i);
}

static void merge_first_level(const void *state, const struct work *work) {
    const struct split_k *split_k = state;
    const struct partition *merging = &split_k->merging;
    for (int64_t index = work->first; index < work->last; index++) {
        int64_t split = index / merging->boxes * FAN_IN;
        box outputs = partition_box(merging, index % merging->boxes);
        void *first = partial_at(split_k, work, split, partition_offset(merging, &outputs));
        struct partials partials = {first, box_volume(&outputs),
                                    smaller(split_k->partition.splits - split, FAN_IN),
                                    extents_volume(&merging->shape)};
        split_k->spec.merge(state, first, &partials);
    }
}

/* Writes a box's sums straight to the result: row by row, unless that is dense. */
static void sum_into_result(const struct split_k *split_k, const struct work_item *item,
                            struct partials partials) {
    int64_t outputs = partials.count;
    if (split_k->spec.result_strides)
        partials.count = length_of(item->box.columns);
    for (int64_t done = 0; done < outputs; done += partials.count) {
        int64_t offset = 0, rest = done;
        for (int axis = BOX_AXES - 1; rest > 0; axis--) {
            offset += rest % length_of(item->box.axes[axis]) * item->strides.axes[axis];
            rest /= length_of(item->box.axes[axis]);
        }
        partials.first = (const element *)item->partials + done;
        split_k->spec.merge(split_k, item->output + offset, &partials);
    }
}

static void merge_and_finish(const void *state, const struct work *work) {
    const struct split_k *split_k = state;
    int64_t apart = split_k->partition.splits > FAN_IN ? FAN_IN : 1;
    struct work_item item = start_items(state, work, !split_k->spec.to_workspace);
    for (int64_t index = work->first; index < work->last; index++) {
        place_item(split_k, &item, partition_box(&split_k->merging, index), 0);
        item.partials = partial_at(split_k, work, 0, item.offset);
        struct partials partials = {item.partials, box_volume(&item.box),
                                    divide_up(split_k->partition.splits, apart),
                                    apart * extents_volume(&split_k->partition.shape)};
        if (item.is_final && split_k->spec.merge == merge_sums)
            sum_into_result(split_k, &item, partials);
        else
            split_k->spec.merge(state, item.partials, &partials);
        if (split_k->spec.finish)
            split_k->spec.finish(state, &item);
    }
}

static int64_t group_offset(const void *state, int64_t group) {
    const struct split_k *split_k = state;
    bool is_split = split_k->partition.splits > 1;
    return partition_group_offset(is_split ? &split_k->merging : &split_k->partition, group);
}

static void plan_merging(struct split_k *split_k, op_plan *plan) {
    const extents *shape = &split_k->partition.shape;
    int64_t splits = split_k->partition.splits;
    plan->workspace_bytes =
        capped_product(capped_product(extents_volume(shape), split_k->spec.partial_bytes), splits);
    if (splits == 1 && !split_k->spec.finish)
        return;
    double partial_ns = split_k->spec.merge == merge_sums ? 3.0 * ELEMENT_BYTES / VECTOR_BYTES : 3;
    double output_ns = partial_ns * (double)smaller(splits, FAN_IN);
    int64_t outputs = round_up((int64_t)(MERGE_ITEM_NS / output_ns) + 1, LANES);
    split_k->merging = partition_in_order(shape, outputs);
    double item_ns = output_ns * (double)larger(extents_volume(&split_k->merging.size), LANES);
    if (splits > FAN_IN)
        plan_phase(plan, merge_first_level,
                   capped_product(divide_up(splits, FAN_IN), split_k->merging.boxes), item_ns);
    plan_phase(plan, merge_and_finish, split_k->merging.boxes, item_ns);
}

static int64_t batch_invariant_splits(const struct split_k *split_k, partition_spec grid) {
    grid.shape.images = 1;
    for (int axis = 0; axis < BOX_AXES; axis++) {
        if (split_k->spec.nominal_shape.axes[axis])
            grid.shape.axes[axis] = split_k->spec.nominal_shape.axes[axis];
    }
    return partition_grid(&grid, split_k, split_k->spec.partial_bytes).splits;
}

void plan_split_k(struct split_k *split_k, op_plan *plan, const partition_spec *grid,
                  split_k_spec spec) {
    if (!spec.merge) {
        spec.merge = merge_sums;
        spec.partial_bytes = ELEMENT_BYTES;
    }
    *split_k = (struct split_k){spec, .partition.k = grid->k,
                                .result_bytes = (int64_t)td_dtype_size(plan->results[0].dtype)};
    partition_spec tuned = *grid;
    if (tuned.min_item_ns <= 0)
        tuned.min_item_ns = min_item_ns(plan);
    if (plan->batch_invariant && !tuned.splits)
        tuned.splits = batch_invariant_splits(split_k, tuned);

    tuned.threads = plan->threads;
    struct partition *partition = &split_k->partition;
    *partition = partition_grid(&tuned, split_k, spec.partial_bytes);
    bool has_partials = partition->splits > 1 || spec.to_workspace;
    if (plan->streamed && !has_partials)
        partition_for_streaming(partition, &grid->align, GROUP_BYTES / split_k->result_bytes);
    plan_phase(plan, run_items, capped_product(partition->boxes, partition->splits),
               partition->item_ns);
    if (has_partials)
        plan_merging(split_k, plan);
    if (plan->streamed && !spec.to_workspace) {
        plan->groups.items = has_partials ? 1 : partition->group_boxes;
        plan->groups.start = group_offset;
    }
}
