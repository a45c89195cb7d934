/* What an operator's `plan` function fills in: the result's shape, and the work that makes it.
 *
 * Planning checks the arguments, reads no element, and takes a time that does not grow with the
 * tensors. The work is a few phases, each a count of independent items, with a barrier between two.
 * Only the last phase touches the result, and it writes all of it. If the result is empty, no phase
 * runs.
 *
 * Three rules hold for all work:
 * - An element's bits depend on the arguments and the instruction set alone: never on how items are
 *   grouped or tiles are cut, on `streamed`, or on an address.
 * - An item takes a millisecond or so at most, whatever the shapes. Cancellation waits for it.
 * - The workspace does not grow with the result, which may be streamed and larger than memory. */
#pragma once

#include "kernels/counts.h"
#include "kernels/schema.h"

enum {
    MAX_PHASES = 6,
    STATE_BYTES = 1280,      /* an operator's arguments, and what its plan derives from them */
    SCRATCH_BYTES = 2 << 20, /* each thread's own; it holds nothing from one call to the next */
    GROUP_BYTES = 4 << 20,
    LONGEST_TILES_NS = 250000,
};

/* Some items of a phase. Workspace, form and scratch are aligned to 64 bytes. */
struct work {
    int phase; /* its number in the plan */
    int64_t first, last;
    void *output; /* the result's element number `output_start` */
    int64_t output_start;
    void *workspace, *packed, *scratch;
    td_error *error; /* to be set on meeting a bad value, such as a label out of range */
};

typedef void phase_function(const void *state, const struct work *work);

/* Consecutive cells of the result: whole planes, or whole rows of one plane, or part of one row. */
struct tile {
    int64_t plane, planes, row, rows, column, columns;
    int64_t start, count; /* the same, as elements of the whole result */
    void *output;         /* the first of them */
    int64_t within;       /* its place in its plane */
    size_t bytes;
    const void *sources[MAX_TENSOR_ARGS]; /* plane number `plane` of each of tiling.sources */
    const void *workspace;
    void *scratch;
};

typedef void tile_function(const void *state, const struct tile *tile);

/* A last phase that can compute any tile of the result. Most operators need nothing else. */
typedef struct {
    tile_function *run;
    double element_ns; /* a guess at the time for one cell of the result, on one core */
    /* The tensors, in the state, that fall into as many planes as the result does, each needed for
     * its own plane of the result alone. Read them through tile.sources: after fusion, they have no
     * data. Any may be NULL. */
    const td_tensor *sources[MAX_TENSOR_ARGS];
    /* How to see the result. Left at 0, rows and columns are its last two axes. */
    int64_t rows, columns;
    /* What each tile takes on top of its cells, for a table or a border that its neighbours compute
     * too. Items grow to be worth that, up to LONGEST_TILES_NS. */
    double setup_ns;
    int64_t planes, grain; /* derived: `grain` is the cells in an item */
} tiling;

typedef struct {
    phase_function *run;
    int64_t items;
    double item_ns;
} phase;

typedef struct {
    td_tensor results[1]; /* comes with the call's dtype, and rank 0 */
    bool streamed;        /* comes set if `groups` will be used */

    phase phases[MAX_PHASES];
    int phase_count;
    tiling tiles; /* follows the phases, if it has a `run` */
    int64_t workspace_bytes;

    /* For streaming a last phase that is not tiles. Every `items` of its items, and the rest at the
     * end, write consecutive elements of the result from start(group) on: GROUP_BYTES at most. */
    struct {
        int64_t items;
        int64_t (*start)(const void *state, int64_t group);
    } groups;

    /* Optional. The first phase does nothing but make task.form from `source`, and is skipped if
     * the caller has kept that from an earlier call. The key tells it from every other form that
     * any operator could make of that tensor. */
    struct {
        const td_tensor *source;
        uint64_t key;
        int64_t bytes;
    } packed;

    /* Optional: a flag in the state. If it has been set by the time that the work runs, the
     * operator writes vec_relu of its result, which saves a step. */
    bool *rectify;
} op_plan;

/* A tensor's last two axes. Missing ones count as 1. */
pair plane_size(const td_tensor *tensor);

/* Gives the result the shape of `like`. */
void plan_same_shape(op_plan *plan, const td_tensor *like);

/* Gives the result the first `leading` axes of `like`, and then `axes`. Fails beyond the limits, so
 * that afterwards any product of the result's axes is safe. */
bool plan_shape(op_plan *plan, const td_tensor *like, int leading, integers axes, td_error *error);

/* The same, for `like` with planes of another size. */
bool plan_planes(op_plan *plan, const td_tensor *like, pair size, td_error *error);

/* Fails unless the argument called `name` has the shape of `expected`. */
bool require_shape(const char *name, const td_tensor *given, const td_tensor *expected,
                   td_error *error);

void plan_phase(op_plan *plan, phase_function *run, int64_t items, double item_ns);

/* Comes after the shape. */
void plan_tiles(op_plan *plan, tiling tiles);

/* Tiles that copy a tensor with as many bytes as the result. */
void plan_copy(op_plan *plan, const td_tensor *source);
