/* A layer y = x + bias learns a per-channel offset from noisy examples. The bias and its gradient
 * stay in the daemon; this program sends batches, and sees only the loss. */
#include <stdio.h>
#include <stdlib.h>
#include <tensord.h>

enum { BATCH = 8, CHANNELS = 3, SIDE = 16, PIXELS = SIDE * SIDE, BATCHES = 4, UPDATES = 8 };

static const float offsets[CHANNELS] = {0.5F, -1, 2};
static const int64_t bias_shape[] = {CHANNELS, 1, 1};

static td_client *client;
static td_error error;

static void check(bool ok) {
    if (!ok) {
        fprintf(stderr, "bias_layer: %s\n", error.message);
        exit(1);
    }
}

static void initialise(const char *name, double deviation) {
    check(td_call(client, "init_uniform",
                  TD_ARGS(td_ints_arg("shape", bias_shape, 3), td_float_arg("stdv", deviation),
                          td_store(name)),
                  NULL, &error));
}

static void draw_batch(const td_tensor *x, const td_tensor *target) {
    float *inputs = x->data, *outputs = target->data;
    for (int i = 0; i < td_tensor_count(x); i++) {
        inputs[i] = (float)drand48();
        outputs[i] = inputs[i] + offsets[i / PIXELS % CHANNELS] + (float)(drand48() - 0.5) / 10;
    }
}

/* Adds this batch's share to the gradient, and returns its mean squared error. */
static float accumulate(const td_tensor *x, const td_tensor *target) {
    float loss;
    td_tensor result = {TD_FLOAT32, 1, {1}, &loss};
    double mean = 1 / (double)td_tensor_count(x);
    const td_arg *steps = TD_ARGS(
        TD_STEP("bias_add", td_tensor_arg("x", x), td_named_arg("bias", "bias"), td_as("y")),
        TD_STEP("add", td_named_arg("a", "y"), td_tensor_arg("b", target), td_int_arg("scale", -1),
                td_as("miss")),
        TD_STEP("bias_add_backward", td_named_arg("grad", "miss"),
                td_ints_arg("shape", bias_shape, 3), td_float_arg("scale", 2 * mean / BATCHES),
                td_named_arg("accumulate", "gradient"), td_store("gradient")),
        TD_STEP("mul", td_named_arg("a", "miss"), td_named_arg("b", "miss"), td_as("squares")),
        TD_STEP("bias_add_backward", td_named_arg("grad", "squares"), td_int_arg("shape", 1),
                td_float_arg("scale", mean)),
        td_into(&result));
    check(td_call(client, "run", steps, NULL, &error));
    return loss;
}

static void update(double rate) {
    check(td_call(client, "add",
                  TD_ARGS(td_named_arg("a", "bias"), td_named_arg("b", "gradient"),
                          td_float_arg("scale", -rate), td_store("bias")),
                  NULL, &error));
}

int main(void) {
    td_tensor x = {TD_FLOAT32, 4, {BATCH, CHANNELS, SIDE, SIDE}, NULL}, target = x;
    client = td_connect(NULL, &error);
    check(client && td_alloc(client, &x, &error) && td_alloc(client, &target, &error));
    initialise("bias", 0.1);

    float loss = 0;
    for (int i = 1; i <= UPDATES; i++) {
        initialise("gradient", 0);
        loss = 0;
        for (int batch = 0; batch < BATCHES; batch++) {
            draw_batch(&x, &target);
            loss += accumulate(&x, &target) / BATCHES;
        }
        update(1);
        printf("update %d: loss %.5f\n", i, loss);
    }
    td_close(client);
    return loss < 0.001F ? 0 : 1; /* the noise alone gives 0.00083 */
}
