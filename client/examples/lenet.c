/* Trains LeNet-5 on Fashion-MNIST. The parameters are stored in the daemon, batches lie in shared
 * memory, and one `run` does a batch's forward pass, backward pass and update.
 *
 *     example_lenet [--short] [FOLDER]
 *
 * With --short it sees a few batches, and fails unless the loss falls. */
#include "fashion.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensord.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 50, LAYERS = 5, CONVOLUTIONS = 2, KERNEL = 5 };

typedef struct {
    const char *weight, *bias; /* as they are stored */
    int64_t outputs, inputs;
    int64_t pads, side; /* of a convolution's input */
} layer;

static const layer layers[LAYERS] = {
    {"w1", "b1", 6, 1, 2, SIDE}, {"w2", "b2", 16, 6, 0, SIDE / 2}, {"w3", "b3", 120, 400, 0, 0},
    {"w4", "b4", 84, 120, 0, 0}, {"w5", "b5", CLASSES, 84, 0, 0},
};

/* The results of the forward pass that the backward pass needs. */
typedef struct {
    const char *input[LAYERS], *active[LAYERS], *logits;
} trace;

static td_client *client;
static td_error error;
static td_tensor images = {TD_UINT8, 4, {BATCH, 1, SIDE, SIDE}, NULL};
static td_tensor labels = {TD_INT64, 1, {BATCH}, NULL};

#define STEP(op, ...) td_add_step(steps, op, TD_ARGS(__VA_ARGS__))
#define IN td_named_arg

static void check(bool ok) {
    if (!ok) {
        fprintf(stderr, "lenet: %s\n", error.message);
        exit(1);
    }
}

static void initialise(void) {
    td_pipeline *steps = td_pipeline_new();
    for (int i = 0; i < LAYERS; i++) {
        const layer *l = &layers[i];
        int64_t shape[] = {l->outputs, l->inputs, KERNEL, KERNEL};
        int64_t fan_in = i < CONVOLUTIONS ? l->inputs * KERNEL * KERNEL : l->inputs;
        STEP("init_uniform", td_ints_arg("shape", shape, i < CONVOLUTIONS ? 4 : 2),
             td_float_arg("stdv", sqrt(2 / (double)fan_in)), td_int_arg("seed", i),
             td_store(l->weight));
        STEP("init_uniform", td_int_arg("shape", l->outputs), td_int_arg("stdv", 0),
             td_store(l->bias));
    }
    check(td_call(client, "run", TD_ARGS(td_steps(steps)), NULL, &error));
    td_pipeline_free(steps);
}

static trace forward(td_pipeline *steps) {
    static float scale = 1 / 255.F;
    trace seen;
    const char *x = STEP("cast", td_tensor_arg("x", &images), td_text_arg("dtype", "float32"));
    x = STEP("mul", IN("a", x), td_tensor_arg("b", &(td_tensor){TD_FLOAT32, 0, {0}, &scale}));
    for (int i = 0; i < CONVOLUTIONS; i++) {
        const layer *l = &layers[i];
        seen.input[i] = x;
        x = STEP("conv", IN("x", x), IN("weight", l->weight), IN("bias", l->bias),
                 td_int_arg("pads", l->pads));
        x = seen.active[i] = STEP("relu", IN("x", x));
        x = STEP("max_pool", IN("x", x), td_int_arg("kernel", 2));
    }
    x = STEP("reshape", IN("x", x), TD_INTS_ARG("shape", BATCH, -1));
    for (int i = CONVOLUTIONS; i < LAYERS; i++) {
        seen.input[i] = x;
        x = STEP("matmul", IN("a", x), IN("b", layers[i].weight), td_bool_arg("transpose_b", true));
        x = STEP("bias_add", IN("x", x), IN("bias", layers[i].bias));
        if (i < LAYERS - 1)
            x = seen.active[i] = STEP("relu", IN("x", x));
    }
    seen.logits = x;
    return seen;
}

/* Every step sees the parameters as they were, so the order of these does not matter. */
static void descend(td_pipeline *steps, const char *parameter, const char *gradient, double rate) {
    STEP("add", IN("a", parameter), IN("b", gradient), td_float_arg("scale", -rate),
         td_store(parameter));
}

static const char *dense_backward(td_pipeline *steps, const trace *seen, int i, const char *grad,
                                  double rate) {
    const layer *l = &layers[i];
    if (i < LAYERS - 1)
        grad = STEP("relu_backward", IN("x", seen->active[i]), IN("grad", grad));
    const char *weight =
        STEP("matmul", IN("a", grad), IN("b", seen->input[i]), td_bool_arg("transpose_a", true));
    const char *bias = STEP("bias_add_backward", IN("grad", grad), td_int_arg("shape", l->outputs));
    descend(steps, l->weight, weight, rate);
    descend(steps, l->bias, bias, rate);
    return STEP("matmul", IN("a", grad), IN("b", l->weight));
}

static const char *conv_backward(td_pipeline *steps, const trace *seen, int i, const char *grad,
                                 double rate) {
    const layer *l = &layers[i];
    td_arg active = IN("x", seen->active[i]), pads = td_int_arg("pads", l->pads);
    grad = STEP("max_pool_backward", active, IN("grad", grad), td_int_arg("kernel", 2));
    grad = STEP("relu_backward", active, IN("grad", grad));
    const char *weight = STEP("conv_backward_weight", IN("x", seen->input[i]), IN("grad", grad),
                              td_int_arg("kernel", KERNEL), pads);
    const char *bias =
        STEP("bias_add_backward", IN("grad", grad), TD_INTS_ARG("shape", l->outputs, 1, 1));
    bias = STEP("reshape", IN("x", bias), td_int_arg("shape", l->outputs));
    descend(steps, l->weight, weight, rate);
    descend(steps, l->bias, bias, rate);
    if (i == 0)
        return NULL;
    return STEP("conv_backward_input", IN("grad", grad), IN("weight", l->weight),
                td_int_arg("size", l->side), pads);
}

/* Its result is the batch's loss. */
static td_pipeline *training_step(double rate) {
    td_pipeline *steps = td_pipeline_new();
    trace seen = forward(steps);
    td_arg logits = IN("x", seen.logits), truth = td_tensor_arg("labels", &labels);
    const char *grad = STEP("cross_entropy_backward", logits, truth);
    for (int i = LAYERS - 1; i >= CONVOLUTIONS; i--)
        grad = dense_backward(steps, &seen, i, grad, rate);
    grad = STEP("reshape", IN("x", grad),
                TD_INTS_ARG("shape", BATCH, layers[CONVOLUTIONS - 1].outputs, 5, 5));
    for (int i = CONVOLUTIONS - 1; i >= 0; i--)
        grad = conv_backward(steps, &seen, i, grad, rate);
    STEP("cross_entropy", logits, truth);
    return steps;
}

static void load(const examples *set, size_t index, size_t row) {
    memcpy((uint8_t *)images.data + row * PIXELS, set->pixels + index * PIXELS, PIXELS);
    ((int64_t *)labels.data)[row] = set->labels[index];
}

/* Shows the network each example once, in a random order. Returns the mean loss. */
static double train(const examples *set, int epoch, double rate) {
    static size_t order[TRAIN_COUNT];
    for (size_t i = 0; i < set->count; i++) {
        size_t other = (size_t)lrand48() % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    td_pipeline *steps = training_step(rate);
    double sum = 0;
    size_t batches = set->count / BATCH;
    for (size_t done = 1; done <= batches; done++) {
        for (size_t row = 0; row < BATCH; row++)
            load(set, order[(done - 1) * BATCH + row], row);
        float loss;
        td_tensor result = {TD_FLOAT32, 0, {0}, &loss};
        check(td_call(client, "run", TD_ARGS(td_steps(steps), td_into(&result)), NULL, &error));
        sum += loss;
        if (done == batches || (done % 20 == 0 && isatty(STDOUT_FILENO))) {
            printf("epoch %d: batch %zu of %zu, loss %.3f%c", epoch, done, batches,
                   sum / (double)done, done == batches ? '\n' : '\r');
            fflush(stdout);
        }
    }
    td_pipeline_free(steps);
    return sum / (double)batches;
}

static double accuracy(const examples *set) {
    td_pipeline *steps = td_pipeline_new();
    forward(steps);
    float logits[BATCH][CLASSES];
    td_tensor result = {TD_FLOAT32, 2, {BATCH, CLASSES}, logits};
    size_t right = 0;
    for (size_t first = 0; first < set->count; first += BATCH) {
        for (size_t row = 0; row < BATCH; row++)
            load(set, first + row, row);
        check(td_call(client, "run", TD_ARGS(td_steps(steps), td_into(&result)), NULL, &error));
        for (size_t row = 0; row < BATCH; row++) {
            int best = 0;
            for (int i = 1; i < CLASSES; i++)
                best = logits[row][i] > logits[row][best] ? i : best;
            right += best == set->labels[first + row];
        }
    }
    td_pipeline_free(steps);
    return (double)right / (double)set->count;
}

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Returns whether the loss fell by a quarter or more. */
static bool learn(const examples *training, const examples *test) {
    static const double rates[] = {0.05, 0.05, 0.05, 0.01};
    enum { EPOCHS = sizeof rates / sizeof *rates };
    client = td_connect(NULL, &error);
    check(client && td_alloc(client, &images, &error) && td_alloc(client, &labels, &error));
    initialise();
    srand48(1);
    double losses[EPOCHS], start = now_seconds();
    for (int i = 0; i < EPOCHS; i++)
        losses[i] = train(training, i + 1, rates[i]);
    double seconds = now_seconds() - start;
    printf("test accuracy %.1f%% after %d epochs in %.1f s\n", 100 * accuracy(test), EPOCHS,
           seconds);
    td_close(client);
    return losses[EPOCHS - 1] <= 0.75 * losses[0];
}

int main(int count, char **words) {
    bool is_short = count > 1 && strcmp(words[1], "--short") == 0;
    if (count > is_short + 2 || (count > is_short + 1 && words[is_short + 1][0] == '-')) {
        fputs("usage: example_lenet [--short] [FOLDER]\n", stderr);
        return 2;
    }
    const char *folder =
        count > is_short + 1 ? words[is_short + 1] : "/usr/share/datasets/fashion-mnist";
    examples training = {0}, test = {0};
    bool learned = examples_read(&training, folder, "train", is_short ? 500 : TRAIN_COUNT) &&
                   examples_read(&test, folder, "t10k", is_short ? 200 : TEST_COUNT) &&
                   learn(&training, &test);
    examples_free(&training);
    examples_free(&test);
    return learned ? 0 : 1;
}
