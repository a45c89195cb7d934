/* Nearest-neighbour resizing. In a row-major plane, a vector of outputs (a group) is one shuffle of
 * two vectors of the input, unless the row shrinks to less than half: then each output is gathered.
 * In NHWC, each pixel's channels are one copy. */
#include "kernels/resize/nearest.h"

#include "kernels/simd/runs.h"

/* AVX-512 shuffles 64 single bytes only with VBMI, which the builds do not require. */
#if ELEMENT_BYTES == 1 && VECTOR_BYTES == 64
#define SHUFFLE_BYTES 32
#else
#define SHUFFLE_BYTES VECTOR_BYTES
#endif

enum { GROUP = SHUFFLE_BYTES / ELEMENT_BYTES, MAX_TARGETS = 2048 };

typedef lane_integer group __attribute__((vector_size(SHUFFLE_BYTES)));

struct nearest_scratch {
    group lanes[MAX_TARGETS / GROUP]; /* each output's input, counted from its group's first */
    taps rows[MAX_TARGETS], columns[MAX_TARGETS];
};

ALWAYS_INLINE group shuffle_at(const element *x, group lanes) {
    group both[2];
    memcpy(&both[0], x, sizeof(group));
    memcpy(&both[1], x + GROUP, sizeof(group));
#ifdef __clang__
    group picked;
    for (int lane = 0; lane < GROUP; lane++)
        picked[lane] = ((const lane_integer *)both)[lanes[lane]];
    return picked;
#else
    return __builtin_shuffle(both[0], both[1], lanes);
#endif
}

/* The last group overlaps the one before it. */
static int64_t group_start(int64_t next, int64_t columns) {
    return clamp(columns - GROUP, 0, next);
}

/* Returns whether every group can be shuffled. */
static bool prepare_groups(struct nearest_scratch *memory, int64_t columns) {
    for (int64_t next = 0; next < columns; next += GROUP) {
        const taps *first = memory->columns + group_start(next, columns);
        for (int lane = 0; lane < GROUP; lane++) {
            int64_t offset = first[smaller(lane, columns - 1)].first - first->first;
            if (offset >= 2L * GROUP)
                return false;
            memory->lanes[next / GROUP][lane] = (lane_integer)offset;
        }
    }
    return true;
}

/* Writes the row to `twin` too, unless that is NULL. */
ALWAYS_INLINE void shuffle_row(const struct nearest_scratch *memory, element *y, element *twin,
                               const element *x, int64_t columns) {
    if (columns < GROUP) {
        group picked = shuffle_at(x + memory->columns[0].first, memory->lanes[0]);
        copy_few(y, &picked, columns);
        if (twin)
            copy_few(twin, &picked, columns);
        return;
    }
    for (int64_t next = 0; next < columns; next += GROUP) {
        int64_t column = smaller(next, columns - GROUP);
        group picked = shuffle_at(x + memory->columns[column].first, memory->lanes[next / GROUP]);
        memcpy(y + column, &picked, sizeof picked);
        if (twin)
            memcpy(twin + column, &picked, sizeof picked);
    }
}

ALWAYS_INLINE void gather_row(const taps *found, element *y, const element *x, int64_t columns) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; i++)
        y[i] = x[found[i].first];
}

/* Writes the rows and columns that are in the tables, in each of the tile's planes, from y on. */
static void copy_planes(const struct separable *filter, const struct tile *tile, element *y,
                        pair size, bool shuffles) {
    const struct nearest_scratch *memory = tile->scratch;
    int64_t width = filter->across.sources, area = filter->down.sources * width;
    /* A shuffle reads past the row's last input, so the last rows of the tile are gathered. */
    int64_t last_start = tile->planes * area - memory->columns[size.width - 1].first - 2L * GROUP;
    const element *x = tile->sources[0];
    for (int64_t plane = 0; plane < tile->planes; plane++, y += tile->rows * tile->columns) {
        for (int64_t row = 0; row < size.height; row++) {
            int64_t start = plane * area + memory->rows[row].first * width;
            element *to = y + row * tile->columns;
            if (shuffles && start <= last_start) {
                bool has_twin =
                    row + 1 < size.height && memory->rows[row + 1].first == memory->rows[row].first;
                shuffle_row(memory, to, has_twin ? to + tile->columns : NULL, x + start,
                            size.width);
                row += has_twin;
            } else if (row > 0 && memory->rows[row].first == memory->rows[row - 1].first) {
                copy_run(to, to - tile->columns, size.width);
            } else {
                gather_row(memory->columns, to, x + start, size.width);
            }
        }
    }
}

static void nearest_tile(const void *state, const struct tile *tile) {
    const struct separable *filter = state;
    struct nearest_scratch *memory = tile->scratch;
    for (int64_t left = 0; left < tile->columns; left += MAX_TARGETS) {
        int64_t columns = smaller(MAX_TARGETS, tile->columns - left), column = tile->column + left;
        filter->across.find(&filter->across, (range){column, column + columns}, memory->columns);
        bool shuffles = prepare_groups(memory, columns);
        for (int64_t top = 0; top < tile->rows; top += MAX_TARGETS) {
            int64_t rows = smaller(MAX_TARGETS, tile->rows - top), row = tile->row + top;
            filter->down.find(&filter->down, (range){row, row + rows}, memory->rows);
            copy_planes(filter, tile, (element *)tile->output + top * tile->columns + left,
                        (pair){rows, columns}, shuffles);
        }
    }
}

void plan_nearest(struct separable *filter, op_plan *plan) {
    enum { TABLE_NS = 2, ROW_NS = 3, MISS_NS = 5 };
    double columns = (double)filter->across.targets, advance = filter->across.advance;
    double copy_ns = advance <= 2                   ? 0.06 * ELEMENT_BYTES
                     : advance * ELEMENT_BYTES < 64 ? 0.5
                                                    : MISS_NS;
    /* A tile that is part of one long row shares its table with no other row. */
    double table_ns = columns > MAX_TARGETS * 8 ? TABLE_NS : 0;
    plan_tiles(plan, (tiling){nearest_tile, copy_ns + table_ns + ROW_NS / columns,
                              .sources = {filter->source}, .setup_ns = TABLE_NS * columns});
}

static void nearest_nhwc(const void *state, const struct nhwc_item *item) {
    const struct separable *filter = state;
    struct nearest_scratch *memory = item->scratch;
    filter->down.find(&filter->down, item->rows, memory->rows);
    if (!item->same_columns)
        filter->across.find(&filter->across, item->columns, memory->columns);
    const nhwc_strides from = item->x_strides, to = item->y_strides;
    const int64_t columns = length_of(item->columns), channels = item->channels;
    for (int64_t row = 0; row < length_of(item->rows); row++) {
        const element *x = (const element *)item->x + memory->rows[row].first * from.row;
        element *y = (element *)item->y + row * to.row;
        for (int64_t i = 0; i < columns; i++)
            copy_run(y + i * to.pixel, x + memory->columns[i].first * from.pixel, channels);
    }
}

void plan_nearest_nhwc(struct separable *filter, op_plan *plan) {
    plan_nhwc(FIRST_MEMBER(filter, nhwc), plan,
              (nhwc_spec){nearest_nhwc, 0.015 * ELEMENT_BYTES, .pixel_ns = 1});
}
