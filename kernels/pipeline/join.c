/* Which neighbouring steps run as one, so that the tensor between them is never whole in memory. */
#include "kernels/pipeline/steps.h"

/* A plane's way through all the fused steps is one item, and items must stay short. */
enum { LONGEST_FUSED_NS = 500000 };

static bool is_source(const tiling *tiles, const td_tensor *tensor) {
    for (int i = 0; i < MAX_TILE_SOURCES; i++) {
        if (tiles->sources[i] == tensor)
            return true;
    }
    return false;
}

static bool reads_plane_by_plane(const step *reader, size_t index) {
    for (int i = 0; i < reader->use_count; i++) {
        const result_use *use = &reader->uses[i];
        if (use->step == index && !is_source(&reader->plan.tiles, use->tensor))
            return false;
    }
    return true;
}

/* A step with phases before its tiles may read its sources in those, and then needs them whole. */
static bool is_planewise(const step *self) {
    return (self->traits & PLANEWISE) && self->plan.tiles.run && self->plan.phase_count == 0;
}

static bool can_fuse(const step *self, size_t index, double unit_ns) {
    const step *next = self + 1;
    return is_planewise(self) && is_planewise(next) && reads_plane_by_plane(next, index) &&
           self->plan.tiles.planes == next->plan.tiles.planes &&
           plane_bytes(self) <= FUSED_PLANE_BYTES && plane_bytes(next) <= GROUP_BYTES &&
           unit_ns + plane_ns(next) <= LONGEST_FUSED_NS;
}

void join_steps(pipeline *line) {
    double unit_ns = 0;
    for (size_t index = 0; index < line->count; index++) {
        step *self = &line->steps[index];
        joint before = index > 0 ? self[-1].joint : JOINT_NONE;
        self->first_joined = before == JOINT_NONE ? index : self[-1].first_joined;
        unit_ns = (before == JOINT_FUSED ? unit_ns : 0) + plane_ns(self);
        if (self->kept || self->result.last_use != index + 1 || before == JOINT_RECTIFIED)
            continue;
        if (can_fuse(self, index, unit_ns)) {
            self->joint = JOINT_FUSED;
        }
    }
}
