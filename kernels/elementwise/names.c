#include "kernels/elementwise/unary.h"

#include <stddef.h>

const char *const unary_names[UNARY_COUNT + 1] = {
    "none",
#define UNARY(name, ...) #name,
#include "kernels/elementwise/unary.def"
    NULL,
};
