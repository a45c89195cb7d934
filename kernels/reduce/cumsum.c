/* A line of more than one chunk is scanned in three steps: each chunk is summed, those totals are
 * scanned in the same way, and each chunk is scanned from the total of those before it. Level 0 is
 * the input, and level n + 1 holds the totals of level n, in the workspace and in scanning order.
 */
#include "kernels/geometry/axes.h"
#include "kernels/operator.h"
#include "kernels/partition/partition.h"
#include "kernels/reduce/vectors.h"

enum {
    CHUNK = 16384,
    MAX_LEVELS = 3,
    BLOCK = 128, /* sums restart after this many steps, to keep their rounding small */
    STRIP = 4 * LANES,
};
_Static_assert(TD_MAX_COUNT <= (int64_t)CHUNK * CHUNK * CHUNK, "there are enough levels");

typedef struct {
    int64_t length;
    int64_t offset;             /* in the workspace, in elements */
    struct partition partition; /* `rows` are chunks */
} scan_level;

struct cumsum {
    td_tensor x;
    int64_t axis;
    bool exclusive, reverse;
    axis_view shape;
    int top; /* the level that has one chunk */
    scan_level levels[MAX_LEVELS];
};

static const arg_spec cumsum_args[] = {
    TENSOR_ARG(struct cumsum, x, "the values"),
    ARG(struct cumsum, axis, ARG_INTEGER, "the axis to sum along", REQUIRED, .least = ANY_INTEGER),
    ARG(struct cumsum, exclusive, ARG_BOOL, "leaves each element out of its own sum"),
    ARG(struct cumsum, reverse, ARG_BOOL, "sums from the end of the axis"),
};

/* One chunk of up to STRIP neighbouring lines. */
struct scan {
    const element *x;
    element *y; /* may be x, or NULL if only the totals are wanted */
    int64_t length, stride, columns;
    bool exclusive;
    vec totals[STRIP / LANES]; /* the sums before the chunk, and afterwards those up to its end */
};

#define SHIFTED_UP(lane, by) ((lane) < (by) ? 0 : LANES + (lane) - (by))
#define SHIFT_UP(v, by) SHUFFLE(vec_splat(0), v, SHIFTED_UP, by)

ALWAYS_INLINE vec vec_prefix_sums(vec v) {
    v = vec_plus(v, SHIFT_UP(v, 1));
    if (LANES > 2)
        v = vec_plus(v, SHIFT_UP(v, 2));
    if (LANES > 4)
        v = vec_plus(v, SHIFT_UP(v, 4));
    if (LANES > 8)
        v = vec_plus(v, SHIFT_UP(v, 8));
    return v;
}

/* Up to a vector of steps along a row, forwards or backwards. Other lanes are 0. */
ALWAYS_INLINE vec load_steps(const element *from, int64_t stride, int64_t count) {
    if (stride == 1)
        return vec_load_up_to(from, count);
    if (count >= LANES)
        return vec_reverse(vec_load(from - LANES + 1));
    vec v = {0};
    for (int64_t i = 0; i < count; i++)
        v[i] = from[-i];
    return v;
}

ALWAYS_INLINE void store_steps(element *to, vec v, int64_t stride, int64_t count) {
    if (stride == 1) {
        vec_store_up_to(to, v, count);
    } else if (count >= LANES) {
        vec_store(to - LANES + 1, vec_reverse(v));
    } else {
        for (int64_t i = 0; i < count; i++)
            to[-i] = v[i];
    }
}

static void scan_row(struct scan *scan) {
    vec base = vec_splat(scan->totals[0][0]);
    int64_t stride = scan->stride, length = scan->length;
    for (int64_t i = 0; i < length;) {
        vec carry = {0};
        for (int64_t end = smaller(i + BLOCK, length); i < end; i += LANES) {
            vec sums = vec_prefix_sums(load_steps(scan->x + i * stride, stride, length - i));
            vec y = vec_plus(base, vec_plus(carry, scan->exclusive ? SHIFT_UP(sums, 1) : sums));
            if (scan->y)
                store_steps(scan->y + i * stride, vec_canonical(y), stride, length - i);
            carry = vec_plus(carry, vec_splat(sums[LANES - 1]));
        }
        base = vec_plus(base, carry);
    }
    scan->totals[0] = base;
}

static void scan_columns(struct scan *scan) {
    for (int64_t first = 0; first < scan->length; first += BLOCK) {
        int64_t end = smaller(first + BLOCK, scan->length), stride = scan->stride;
        for (int64_t column = 0; column < scan->columns; column += LANES) {
            vec base = scan->totals[column / LANES], sum = {0};
            int64_t count = scan->columns - column;
            for (int64_t i = first; i < end; i++) {
                vec next = vec_plus(sum, vec_load_up_to(scan->x + i * stride + column, count));
                vec y = vec_canonical(vec_plus(base, scan->exclusive ? sum : next));
                if (scan->y)
                    vec_store_up_to(scan->y + i * stride + column, y, count);
                sum = next;
            }
            scan->totals[column / LANES] = vec_plus(base, sum);
        }
    }
}

/* The offset of one step of a level's lines, within that level. */
static int64_t offset_at(const struct cumsum *op, int level, int64_t outer, int64_t step,
                         int64_t column) {
    int64_t length = op->levels[level].length;
    if (level == 0 && op->reverse)
        step = length - 1 - step;
    return op->levels[level].offset + (outer * length + step) * op->shape.inner + column;
}

/* On the way up a chunk only leaves its totals in the level above. On the way down it starts from
 * what has replaced them there. */
static void scan_chunk(const struct cumsum *op, const struct work *work, int64_t outer,
                       int64_t chunk, range columns) {
    bool is_upward = work->phase < op->top;
    int level = is_upward ? work->phase : 2 * op->top - work->phase;
    element *workspace = work->workspace;
    int64_t at = offset_at(op, level, outer, chunk * CHUNK, columns.first);
    struct scan scan = {
        .x = (level ? workspace : (const element *)work->inputs[0]) + at,
        .y = is_upward ? NULL
             : level   ? workspace + at
                       : work_output(work, at),
        .length = length_of(block_of(chunk, CHUNK, op->levels[level].length)),
        .stride = level == 0 && op->reverse ? -op->shape.inner : op->shape.inner,
        .columns = length_of(columns),
        .exclusive = op->exclusive || level > 0,
    };
    size_t bytes = (size_t)scan.columns * ELEMENT_BYTES;
    if (!is_upward && level < op->top)
        memcpy(scan.totals, workspace + offset_at(op, level + 1, outer, chunk, columns.first),
               bytes);
    (op->shape.inner == 1 ? scan_row : scan_columns)(&scan);
    if (is_upward)
        memcpy(workspace + offset_at(op, level + 1, outer, chunk, columns.first), scan.totals,
               bytes);
}

static void scan_boxes(const void *state, const struct work *work) {
    const struct cumsum *op = state;
    int level = (int)smaller(work->phase, 2 * op->top - work->phase);
    for (int64_t item = work->first; item < work->last; item++) {
        box chunks = partition_box(&op->levels[level].partition, item);
        for (int64_t outer = chunks.images.first; outer < chunks.images.last; outer++) {
            for (int64_t chunk = chunks.rows.first; chunk < chunks.rows.last; chunk++) {
                for (int64_t i = chunks.columns.first; i < chunks.columns.last; i += STRIP)
                    scan_chunk(op, work, outer, chunk,
                               (range){i, smaller(i + STRIP, chunks.columns.last)});
            }
        }
    }
}

static double scan_ns(const void *state, const extents *size, int64_t k) {
    const struct cumsum *op = state;
    double vectors = (double)divide_up(op->shape.inner == 1 ? k : k * size->columns, LANES);
    if (op->shape.inner > 1)
        vectors += (double)k;
    double strips = (double)divide_up(size->columns, STRIP);
    return 100 + (double)(size->images * size->rows) * (20 * strips + 3 * vectors);
}

static void plan_levels(struct cumsum *op, op_plan *plan) {
    int64_t length = op->shape.length, elements = 0;
    for (op->top = 0;; op->top++) {
        int64_t chunks = divide_up(length, CHUNK);
        partition_spec grid = {.shape = {{op->shape.outer, 1, 1, chunks, op->shape.inner}},
                               .align.columns = STRIP,
                               .k = smaller(length, CHUNK),
                               .splits = 1,
                               .cost = scan_ns,
                               .threads = plan->threads};
        op->levels[op->top] = (scan_level){length, elements, partition_grid(&grid, op, 0)};
        if (op->top > 0)
            elements += op->shape.outer * length * op->shape.inner;
        if (chunks == 1)
            break;
        length = chunks;
    }
    plan->workspace_bytes = elements * ELEMENT_BYTES;
    for (int i = 0; i <= 2 * op->top; i++) {
        const struct partition *partition = &op->levels[smaller(i, 2 * op->top - i)].partition;
        plan_phase(plan, scan_boxes, partition->boxes, partition->item_ns);
    }
}

static bool plan_cumsum(void *state, op_plan *plan, td_error *error) {
    struct cumsum *op = state;
    if (!resolve_axis("axis", &op->x, &op->axis, error))
        return false;
    op->shape = view_along(&op->x, op->axis);
    plan_same_shape(plan, &op->x);
    plan->flops = (double)td_tensor_count(&op->x);
    if (td_tensor_count(&op->x) > 0)
        plan_levels(op, plan);
    return true;
}

DEFINE_OPERATOR(cumsum, struct cumsum, cumsum_args, plan_cumsum, "The running sum along an axis.");
