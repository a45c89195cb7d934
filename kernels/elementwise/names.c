#include "kernels/elementwise/binary.h"
#include "kernels/elementwise/unary.h"

#include <stddef.h>

const char *const unary_names[UNARY_COUNT + 1] = {
    "none",
#define UNARY(name, ...) #name,
#include "kernels/elementwise/unary.def"
    NULL,
};

const char *const binary_names[BINARY_COUNT + 1] = {
#define BINARY(name, ...) #name,
#define COMPARISON(...)
#include "kernels/elementwise/binary.def"
    NULL,
};
