/* Makes allocations fail. In a program that links tensord_faults, the linker sends every call of an
 * allocator by the project's code through here. The sanitizer build finds what leaks. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* It may lie in memory that is shared with another process. */
typedef struct {
    atomic_long allocations; /* so far */
    atomic_long doomed;      /* the number, from 1, of the one that fails; 0 for none */
    atomic_bool lasting;     /* all after it fail too */
} fault_plan;

/* While it is NULL, nothing is counted and nothing fails. */
extern fault_plan *faults;

/* Counts one. */
bool allocation_fails(void);
