/* The inside of a pipeline, shared by the files of this folder. */
#pragma once

#include "kernels/build.h"
#include "kernels/pipeline.h"

/* A fused step's result passes through one of two buffers behind the operators' own scratch. Both
 * fit in a second-level cache. */
enum { FUSED_PLANE_BYTES = 256 << 10 };

_Static_assert(SCRATCH_BYTES + 2 * FUSED_PLANE_BYTES <= PIPELINE_SCRATCH_BYTES, "room to fuse");
_Static_assert((int)GROUP_BYTES == (int)PIPELINE_SPAN_BYTES, "a span can be one group");

/* A piece of the arena. */
typedef struct block {
    size_t offset, bytes;
    size_t last_use;    /* a step */
    struct block *next; /* in use at the same time, at a higher offset */
} block;

/* How a step's result reaches the next step, where nothing else needs it. */
typedef enum {
    JOINT_NONE,      /* whole, in memory */
    JOINT_FUSED,     /* a few planes at a time, through scratch */
    JOINT_RECTIFIED, /* this step does the next one's work too, and writes its result */
} joint;

typedef struct {
    td_tensor *tensor; /* in the reader's state */
    size_t step;
} result_use;

typedef struct {
    op_plan plan;
    unsigned traits;
    view views[MAX_TENSOR_ARGS];
    const td_tensor *fields[MAX_TENSOR_ARGS];
    const void *inputs[MAX_TENSOR_ARGS];
    result_use uses[MAX_TENSOR_ARGS]; /* of earlier steps */
    int use_count;

    bool kept, form_kept, form_filled;
    joint joint;
    size_t first_joined; /* the steps from that one to this one run as a unit */

    block result, work;
    void *workspace, *form;
    _Alignas(16) unsigned char state[STATE_BYTES];
} step;

/* A phase of the pipeline: one of a step's own, or the tiles of all the steps fused into it. */
enum { STAGE_TILES = -1, STAGE_NOTHING = -2 };
typedef struct {
    size_t step;
    int phase;
} stage;

struct pipeline {
    isa set;
    size_t capacity, count;
    stage *stages; /* behind the steps */
    size_t stage_count;
    step steps[];
};

/* Decides each step's joint. Needs result.last_use. */
void join_steps(pipeline *line);

/* Gives each block its offset, and returns the size of the arena. Needs the joints. */
size_t lay_out_arena(pipeline *line);

/* The tiles that end in step `last`, with those of every step fused into it. */
typedef struct {
    int64_t grain; /* cells of the last step's result in an item */
    double item_ns;
} tile_items;

tile_items tile_items_of(const pipeline *line, size_t last);
void run_tiles(const pipeline *line, size_t last, const struct work *work);

static inline bool is_fused_into(const pipeline *line, size_t index) {
    return index > 0 && line->steps[index - 1].joint == JOINT_FUSED;
}

/* Both for a step that has tiles. */
static inline size_t plane_bytes(const step *self) {
    const tiling *tiles = &self->plan.tiles;
    return (size_t)(tiles->rows * tiles->columns) * td_dtype_size(self->plan.results[0].dtype);
}

static inline double plane_ns(const step *self) {
    const tiling *tiles = &self->plan.tiles;
    return (double)(tiles->rows * tiles->columns) * tiles->element_ns;
}
