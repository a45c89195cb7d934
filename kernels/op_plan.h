/* What an operator's plan function fills in: the shapes of its results, and the work that makes
 * them.
 *
 * Planning checks the arguments, and takes a time that does not grow with the tensors. It sees no
 * address: the tensors in the state have a NULL `data`, and the work gets the addresses when it
 * runs. One plan may run on several sets of buffers at once, so the work only reads the state.
 *
 * The work is a few phases, each a count of independent items, with a barrier between two. It
 * writes all of the results: in its last phase alone, if it has tiles or `groups`. If all are
 * empty, no phase runs. Only a COUNTED operator (table.h) leaves rows unwritten.
 *
 * Three rules hold for all work:
 * - An element's bits depend on the arguments and the instruction set alone: never on how items are
 *   grouped or tiles are cut, on `threads`, on `streamed`, or on an address. Unless `relaxed_order`
 * is set, they do not depend on the inputs' strides or on `row_major` either.
 * - An item takes a millisecond or so at most, whatever the shapes. Cancellation waits for it.
 * - The workspace does not grow with the result, which may be streamed and larger than memory. */
#pragma once

#include "kernels/counts.h"
#include "kernels/schema.h"
#include "kernels/view.h"

enum {
    MAX_PHASES = 6,
    MAX_RESULTS = 16, /* sizes arrays on the stack; plans keep as many as an operator has */
    MAX_TILE_SOURCES = 3,
    STATE_BYTES = 4096,      /* an operator's arguments, and what its plan derives from them */
    SCRATCH_BYTES = 2 << 20, /* each thread's own; it holds nothing from one call to the next */
    GROUP_BYTES = 4 << 20,
    LONGEST_TILES_NS = 250000,
};

/* Some items of a phase, and the memory that they work on. The workspace, the packed weight and the
 * scratch are aligned to 64 bytes. Tensors need not be aligned at all. */
struct work {
    int phase;     /* its number in the plan */
    int64_t round; /* see op_phase.rounds */
    int64_t first, last;
    const void *const *inputs;     /* the first element of each of op_plan.inputs; NULL if absent */
    void *output;                  /* element number `output_start` of the first result */
    int64_t output_start;          /* 0 unless that is streamed */
    const int64_t *output_strides; /* see op_plan.strided_result */
    void *const *results;          /* the first element of each result but a streamed one */
    void *workspace, *packed, *scratch;
    td_error *error; /* to be set on meeting a bad value, such as a label out of range */
};

typedef void phase_function(const void *state, const struct work *work);

/* Elements that are consecutive in the first result's memory: whole planes, or whole rows of one
 * plane, or part of one row. */
struct tile {
    int64_t plane, planes, row, rows, column, columns;
    int64_t start, count; /* the same, as elements of the whole result */
    void *output;         /* the first of them */
    int64_t within;       /* its offset in its plane */
    size_t bytes;
    const void *sources[MAX_TILE_SOURCES]; /* plane number `plane` of each of tiling.sources */
    const void *const *inputs;             /* as in struct work, for all that are not sources */
    const void *workspace;
    void *scratch;
    td_error *error;
};

typedef void tile_function(const void *state, const struct tile *tile);

/* A last phase that can compute any tile of the result. Most operators need nothing else. */
typedef struct {
    tile_function *run;
    double element_ns; /* a guess at the time for one element of the result, on one core */
    /* The row-major tensor arguments, in the state, that fall into as many planes as the result
     * does, each needed for its own plane of the result alone. Read them through tile.sources:
     * after fusion, only a few of their planes exist at a time. Any may be NULL. */
    const td_tensor *sources[MAX_TILE_SOURCES];
    /* The size of a plane. Left at 0, rows and columns are the result's last two axes. */
    int64_t rows, columns;
    /* What each tile takes on top of its elements, for a table or a border that its neighbours
     * compute too. Items grow to be worth that, up to LONGEST_TILES_NS. */
    double setup_ns;
    int64_t planes, grain; /* derived: `grain` is the elements in an item */
} tiling;

typedef struct {
    phase_function *run;
    int64_t items;
    double item_ns;
    int64_t rounds; /* it runs so many times, with a barrier after each, as a recurrence needs */
} op_phase;

typedef struct {
    /* The tensor arguments in the order of the schema, and then those of an ARG_TENSORS. An absent
     * one has dtype 0. Each is row-major unless its arg_spec says `strided`. The plan function may
     * replace an input's strides by those of any dense layout, and is then given such a copy. */
    view *inputs;
    size_t input_count;

    bool streamed;        /* `groups` will be used, if the last phase is not tiles */
    bool row_major;       /* any other layout of the first result would cost a copy */
    bool relaxed_order;   /* the order of a sum may depend on the strides */
    int threads;          /* that may share the work, which changes no bit; 0 counts as 2 */
    bool batch_invariant; /* nor may a bit depend on how many samples share the call */

    /* The plan function fills in the rest. */

    td_tensor
        *results; /* one for each of the schema's; it comes with the call's dtype and rank 0 */
    size_t result_count;
    /* Of the first result: any dense layout. Left at 0, it is row-major, as other results are. */
    int64_t strides[TD_MAX_RANK];
    /* The phases take the first result's strides from work.output_strides, which lets them write
     * into their place in a concat. Rows, along the axis with a stride of 1, may then lie further
     * apart, but all by one stride. */
    bool strided_result;

    /* A bit for each input whose memory the first result may take, if both have the same dtype and
     * layout. No element of such an input is read once that of the result has been written. */
    uint32_t in_place;

    /* In place of work: the result is a view of input 0, with `strides`, from this element on. */
    bool is_view;
    int64_t view_offset;

    /* In place of work: the result is all the inputs, one after another along this axis. The
     * planner has their producers write there, or else copies them. */
    bool is_concat;
    int concat_axis;

    op_phase phases[MAX_PHASES];
    int phase_count;
    tiling tiles; /* follows the phases, if it has a `run` */
    int64_t workspace_bytes;
    double flops; /* of the plain algorithm, for a profile; may be left at 0 */

    /* For streaming a last phase that is not tiles. Every `items` of its items, and the rest at the
     * end, write consecutive elements of the result from start(group) on: GROUP_BYTES at most.
     * Without this, a streamed result is computed whole and then copied. */
    struct {
        int64_t items;
        int64_t (*start)(const void *state, int64_t group);
    } groups;

    /* Optional. The first phase only makes work.packed from the row-major argument `source`, and
     * reads no other input. It is skipped where that has been kept from an earlier call. The key
     * tells it from every other packing that any operator could make of that tensor. */
    struct {
        const td_tensor *source;
        uint64_t key;
        int64_t bytes;
    } packed;
} op_plan;

/* The work is given the operator's state. Shared code, such as split_k.h, takes that for its own
 * part of it, which must therefore come first. This gives such a part, and checks its place. */
#define FIRST_MEMBER(state, member)                                                              \
    ({                                                                                           \
        _Static_assert(offsetof(__typeof__(*(state)), member) == 0, #member " must come first"); \
        &(state)->member;                                                                        \
    })

/* A tensor's last two axes. Missing ones count as 1. */
pair plane_size(const td_tensor *tensor);

/* Gives the result the shape of `like`. */
void plan_same_shape(op_plan *plan, const td_tensor *like);

/* Gives the result the first `leading` axes of `like`, and then `axes`. Fails beyond the limits, so
 * that afterwards any product of the result's axes is safe. */
bool plan_shape(op_plan *plan, const td_tensor *like, int leading, integers axes, td_error *error);

/* The same, for `like` with planes of another size. */
bool plan_planes(op_plan *plan, const td_tensor *like, pair size, td_error *error);

/* Gives the result, which has its shape, the dense layout with its axes in the order of `like`. */
void plan_same_layout(op_plan *plan, const view *like);

/* Fails unless the argument called `name` has the shape of `expected`. */
bool require_shape(const char *name, const td_tensor *given, const td_tensor *expected,
                   td_error *error);

void plan_phase(op_plan *plan, phase_function *run, int64_t items, double item_ns);

/* Adds a phase of several rounds. A plan has an entry for each, so too many are refused. */
bool plan_rounds(op_plan *plan, op_phase phase, td_error *error);

/* Comes after the shape. */
void plan_tiles(op_plan *plan, tiling tiles);
