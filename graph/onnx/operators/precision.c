#include "graph/onnx/operators/precision.h"

#include <math.h>
#include <string.h>

/* In a smaller product, quantising the rows and scaling the sums take what the integers save. */
enum { MIN_SIDE = 16, MIN_WEIGHTS = 2000 };

/* With a shorter K, bytes are hardly quicker than 16 bits. */
enum { MIN_K_FOR_BYTES = 32 };

/* Counts of the weights that have each property. */
typedef struct {
    int64_t positive, negative, finite;
} census;

/* Compilers make vector code of this loop where `count` is a constant. */
static inline void count_weights(census *total, const char *weights, int count) {
    int positive = 0, negative = 0, finite = 0;
    for (int i = 0; i < count; i++) {
        float weight;
        memcpy(&weight, weights + (size_t)i * sizeof weight, sizeof weight);
        positive += weight > 0;
        negative += weight < 0;
        finite += fabsf(weight) < INFINITY;
    }
    *total =
        (census){total->positive + positive, total->negative + negative, total->finite + finite};
}

static bool has_fraction(const char *weights, int64_t count) {
    float weight = 0;
    for (int64_t i = 0; i < count && weight == truncf(weight); i++)
        memcpy(&weight, weights + (size_t)i * sizeof weight, sizeof weight);
    return weight != truncf(weight);
}

static bool looks_trained(const td_tensor *weight) {
    enum { AT_ONCE = 256 };
    const char *data = weight->data;
    int64_t count = td_tensor_count(weight), done = 0;
    census total = {0};
    for (; done + AT_ONCE <= count; done += AT_ONCE)
        count_weights(&total, data + (size_t)done * sizeof(float), AT_ONCE);
    count_weights(&total, data + (size_t)done * sizeof(float), (int)(count - done));
    return total.finite == count && total.positive > 0 && total.negative > 0 &&
           2 * (total.positive + total.negative) > count && has_fraction(data, count);
}

gemm_operands operands_for_precision(int precision, const struct value *weight, int64_t k,
                                     int64_t columns) {
    if ((precision != 16 && precision != 8) || smaller(k, columns) < MIN_SIDE ||
        k * columns < MIN_WEIGHTS || !looks_trained(&weight->tensor))
        return OPERANDS_float32;
    return precision == 16 || k < MIN_K_FOR_BYTES ? OPERANDS_int16 : OPERANDS_int8;
}
