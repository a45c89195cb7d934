#include "client/tools/arena.h"

#include <error.h>
#include <obstack.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free

static struct obstack *arena(void) {
    static struct obstack stack;
    if (!stack.chunk)
        obstack_init(&stack);
    return &stack;
}

void *arena_allocate(size_t count, size_t size) {
    if (count > INT32_MAX / size)
        error(EXIT_FAILURE, 0, "memory exhausted");
    struct obstack *stack = arena();
    return memset(obstack_alloc(stack, (int)(count * size)), 0, count * size);
}

char *arena_print(const char *format, ...) {
    struct obstack *stack = arena();
    va_list arguments;
    va_start(arguments, format);
    obstack_vprintf(stack, format, arguments);
    va_end(arguments);
    obstack_1grow(stack, '\0');
    return obstack_finish(stack);
}
