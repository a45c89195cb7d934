#include "kernels/norm/normalization.h"

enum {
    SHORT_LINE = 32,
    GROUP_ELEMENTS = GROUP_BYTES / ELEMENT_BYTES,
    MAX_RECOMPUTED = 8, /* a longer line takes more room than its summary */
    /* The length of the blocks in which a long line is summarised. */
    ROW_SEGMENT = (16 << 10) / ELEMENT_BYTES,
    COLUMN_SEGMENT = 256,
    PACKED_SEGMENT = 1024,
};

bool lines_fit_in_cache(const struct lines *lines) {
    int64_t at_once = lines->inner < LANES ? lines->inner : MIN_BLOCK_COLUMNS;
    return lines->length <= MAX_BLOCK_ELEMENTS / at_once;
}

/* A streamed result is written in order, and a group of whole columns spans all of `inner`. Where
 * that is too large, the summaries are made ahead or recomputed, with the bits that whole lines
 * would give. */
static bool is_streamable(const struct lines *lines) {
    return lines->length * lines->inner <= GROUP_ELEMENTS;
}

line_packing choose_packing(const struct normalization *normalization) {
    const struct lines *lines = &normalization->lines;
    if (lines->inner >= LANES)
        return LINES_IN_PLACE;
    bool is_short = lines->length < SHORT_LINE && !normalization->has_summaries;
    if (lines->inner > 1)
        return is_short ? LINES_TO_COLUMNS : LINES_TO_ROWS;
    return is_short && !normalization->kernel.needs_rows ? LINES_TO_COLUMNS : LINES_IN_PLACE;
}

static int64_t segment_length(const struct lines *lines) {
    if (lines_fit_in_cache(lines) && !is_streamable(lines))
        return lines->length;
    return lines->inner == 1 ? ROW_SEGMENT : lines->inner < LANES ? PACKED_SEGMENT : COLUMN_SEGMENT;
}

static void summarise_item(const void *state, const struct work_item *item) {
    const struct normalization *normalization = state;
    const struct lines *lines = &normalization->lines;
    box part = item->box;
    for (part.rows.last = item->k.first; part.rows.last < item->k.last;) {
        part.rows = next_block(part.rows, segment_length(lines), item->k);
        struct block_cursor cursor;
        struct line_block *block = &cursor.block;
        start_blocks(&cursor, lines, choose_packing(normalization), part, item->work);
        while (next_line_block(&cursor)) {
            normalization->kernel.summarise(state, block);
            line_summary *summaries =
                (line_summary *)item->output + block->first_line - item->offset;
            for (int64_t i = 0; i < block->lines; i++) {
                line_summary next = {block->stats->pivot[i], block->stats->offset[i],
                                     block->stats->sum[i], (double)block->length};
                summaries[i] = part.rows.first == item->k.first
                                   ? next
                                   : normalization->kernel.merge(summaries[i], next);
            }
        }
    }
}

DEFINE_MERGE(merge_summaries, line_summary,
             ((const struct normalization *)state)->kernel.merge(total, next))

static void load_summaries(struct line_block *block) {
    const line_summary *summaries =
        (const line_summary *)block->work->workspace + block->first_line;
    for (int64_t i = 0; i < block->lines; i++) {
        block->stats->pivot[i] = (element)summaries[i].pivot;
        block->stats->offset[i] = (element)summaries[i].offset;
        block->stats->sum[i] = (element)summaries[i].sum;
    }
}

static void map_boxes(const void *state, const struct work *work) {
    const struct normalization *normalization = state;
    const struct lines *lines = &normalization->lines;
    struct block_cursor cursor;
    struct line_block *block = &cursor.block;
    for (int64_t item = work->first; item < work->last; item++) {
        box part = partition_box(&normalization->partition, item);
        range steps = part.rows;
        if (normalization->recomputes)
            part.rows = (range){0, lines->length};
        start_blocks(&cursor, lines, choose_packing(normalization), part, work);
        cursor.writes = true;
        while (next_line_block(&cursor)) {
            if (normalization->has_summaries)
                load_summaries(block);
            else
                normalization->kernel.summarise(state, block);
            if (normalization->recomputes)
                narrow_columns(&cursor, steps);
            write_line_block(&cursor, normalization->kernel.map, state);
        }
    }
}

/* The time for `steps` of the lines in a box. */
static double lines_ns(const struct normalization *normalization, const extents *size,
                       int64_t steps) {
    double vector_ns = normalization->kernel.vector_ns, images = (double)size->images;
    if (choose_packing(normalization) != LINES_IN_PLACE)
        return 100 + images * (double)(steps * size->columns) *
                         (0.3 + vector_ns * ELEMENT_BYTES / VECTOR_BYTES);
    if (normalization->lines.inner == 1)
        return 100 + images * (3 + (double)divide_up(steps, LANES) * vector_ns);
    /* Each step of a column starts with a wait for memory. */
    double vectors = (double)divide_up(size->columns, LANES);
    return 100 + images * (60 + 20 * vectors + (double)steps * (8 + vectors * vector_ns));
}

static double summary_ns(const void *state, const extents *size, int64_t k) {
    const struct normalization *normalization = state;
    double segments = (double)divide_up(k, segment_length(&normalization->lines));
    return lines_ns(state, size, k) + 15 * segments * (double)extents_volume(size);
}

static double map_ns(const void *state, const extents *size, int64_t k) {
    (void)k;
    const struct normalization *normalization = state;
    return lines_ns(state, size,
                    normalization->recomputes ? normalization->lines.length : size->rows);
}

static int64_t group_offset(const void *state, int64_t group) {
    return partition_group_offset(&((const struct normalization *)state)->partition, group);
}

void plan_summaries(struct normalization *normalization, op_plan *plan) {
    const struct lines *lines = &normalization->lines;
    normalization->has_summaries = true;
    partition_spec grid = {.shape = {{lines->outer_count, 1, 1, 1, lines->inner}},
                           .align.columns = MIN_BLOCK_COLUMNS,
                           .k = lines->length,
                           .k_align = segment_length(lines),
                           .cost = summary_ns};
    plan_split_k(FIRST_MEMBER(normalization, split_k), plan, &grid,
                 (split_k_spec){.run = summarise_item,
                                .merge = merge_summaries,
                                .partial_bytes = sizeof(line_summary),
                                .to_workspace = true});
}

void plan_normalization(struct normalization *normalization, op_plan *plan) {
    const struct lines *lines = &normalization->lines;
    bool is_cut = !lines_fit_in_cache(lines) || (plan->streamed && !is_streamable(lines));
    normalization->recomputes = is_cut && lines->length <= MAX_RECOMPUTED;
    if (is_cut && !normalization->recomputes && !normalization->has_summaries)
        plan_summaries(normalization, plan);
    line_packing packing = choose_packing(normalization);
    partition_spec grid = {
        .max.rows = normalization->has_summaries && packing == LINES_TO_ROWS ? PACKED_SEGMENT : 0,
        .shape = {{lines->outer_count, 1, 1, lines->length, lines->inner}},
        .align = {.images = packing == LINES_TO_COLUMNS ? LANES : 1,
                  .rows = !normalization->has_summaries ? lines->length
                          : lines->inner >= LANES       ? COLUMN_STEPS
                                                        : LANES,
                  .columns = MIN_BLOCK_COLUMNS},
        .cost = map_ns,
        .min_item_ns = min_item_ns(plan),
        .threads = plan->threads,
    };
    struct partition *partition = &normalization->partition;
    *partition = partition_grid(&grid, normalization, 0);
    if (plan->streamed) {
        partition_for_streaming(partition, &grid.align, GROUP_ELEMENTS);
        plan->groups.items = partition->group_boxes;
        plan->groups.start = group_offset;
    }
    plan_phase(plan, map_boxes, partition->boxes, partition->item_ns);
}
