#include "kernels/geometry/axes.h"

#include <inttypes.h>

bool resolve_axis(const char *name, const td_tensor *tensor, int64_t *axis, td_error *error) {
    if (*axis < -tensor->rank || *axis >= tensor->rank)
        return td_fail(error, TD_INVALID_ARGUMENT, "%s: the shape %s has no axis %" PRId64, name,
                       td_shape_phrase(tensor).string, *axis);
    if (*axis < 0)
        *axis += tensor->rank;
    return true;
}

axis_view view_along(const td_tensor *tensor, int64_t axis) {
    return (axis_view){td_axes_count(tensor, 0, (int)axis), tensor->shape[axis],
                       td_axes_count(tensor, (int)axis + 1, tensor->rank)};
}
