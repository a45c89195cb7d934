#include "tests/kernels/reference_broadcast.h"

#include "kernels/counts.h"

int64_t broadcast_index(integers small, integers large, int64_t index) {
    int64_t found = 0, stride = 1;
    for (int back = 1; back <= small.count; back++) {
        int64_t length = small.items[small.count - back];
        found += length == 1 ? 0 : index % length * stride;
        index /= large.items[large.count - back];
        stride *= length;
    }
    return found;
}

integers random_shape(void) {
    static const int64_t longest[] = {2, 3, 4, 9, 20, 70, 70, 1500};
    integers shape = {.count = (int)random_between(0, random_chance(0.8) ? 4 : TD_MAX_RANK)};
    int64_t room = random_chance(0.1) ? 40000 : 3000;
    int64_t first = random_between(0, TD_MAX_RANK);
    for (int i = 0; i < shape.count; i++) {
        int64_t most = longest[random_between(0, shape.count > 4 ? 3 : COUNT_OF(longest) - 1)];
        int64_t length = random_between(1, smaller(most, room));
        shape.items[(first + i) % shape.count] = random_chance(0.01) ? 0 : length;
        room /= length;
    }
    return shape;
}

integers random_broadcastable(integers shape) {
    integers small = {0};
    int64_t dropped = random_chance(0.5) ? 0 : random_between(0, shape.count);
    for (int64_t i = dropped; i < shape.count; i++)
        small.items[small.count++] = random_chance(0.5) ? 1 : shape.items[i];
    return small;
}
