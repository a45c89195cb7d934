/* Reads Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT
 * licence), from its gzipped IDX files. Debian has them in dataset-fashion-mnist. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10, TRAIN_COUNT = 60000, TEST_COUNT = 10000 };

typedef struct {
    size_t count;
    uint8_t *pixels, *labels;
} examples;

/* Reads the first `count` of the part "train" or "t10k", or prints why not. Free it either way. */
bool examples_read(examples *set, const char *folder, const char *part, size_t count);
void examples_free(examples *set);
