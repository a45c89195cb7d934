#include "kernels/view.h"
#include "tests/kernels/harness.h"

#include <inttypes.h>
#include <string.h>

static td_tensor compute_in_layout(call made, td_tensor x, bool channels_last) {
    view layout = channels_last ? view_channels_last(&x) : view_row_major(&x);
    made = in_model(made);
    made.batch_invariant = true;
    made.args[0].tensor = x;
    made.args[0].strides = layout.strides;
    return compute(made);
}

void expect_batch_invariant(call made) {
    td_tensor batch = made.args[0].tensor, sample = batch;
    sample.shape[0] = 1;
    for (int layout = 0; layout <= (batch.rank == 4); layout++) {
        td_tensor together = compute_in_layout(made, batch, layout);
        for (int64_t i = 0; i < batch.shape[0]; i++) {
            sample.data = (char *)batch.data + (size_t)i * td_tensor_bytes(&sample);
            td_tensor alone = compute_in_layout(made, sample, layout);
            size_t bytes = td_tensor_bytes(&alone);
            if (memcmp(alone.data, (char *)together.data + (size_t)i * bytes, bytes) != 0)
                fail_msg("%s: sample %" PRId64 " has other bits alone", describe_call(&made), i);
        }
    }
}
