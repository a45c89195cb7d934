#include "graph/step.h"

void plan_destroy(struct plan *plan) {
    if (!plan)
        return;
    for (struct buffer *buffer = plan->constants; buffer; buffer = buffer->next)
        constant_release(buffer->constant);
    arena_free(&plan->memory);
}
