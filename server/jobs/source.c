#include "server/jobs/source.h"

bool source_find(const struct scope *scope, const struct wire_tensor *given, struct source *source,
                 td_tensor *tensor, td_error *error) {
    if (given->kind == TENSOR_NAMED) {
        struct stored_tensor *stored =
            store_find(scope->store, scope->own_names, given->name, error);
        if (!stored)
            return false;
        source->stored = stored_retain(stored);
        *tensor = stored->tensor;
        return true;
    }
    *tensor = given->view.tensor;
    if (given->kind != TENSOR_SHARED)
        return true;
    struct extent extent;
    const struct region *region = regions_find(scope->regions, given->location.region, error);
    if (!region || !region_locate(region, given->location.offset, td_dtype_size(tensor->dtype),
                                  given->reach, &extent, error))
        return false;
    source->shared = extent;
    tensor->data = region->data + given->location.offset;
    return true;
}
