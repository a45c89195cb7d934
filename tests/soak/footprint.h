/* What a process takes from the machine, as /proc tells it. */
#pragma once

#include <sys/types.h>

typedef struct {
    size_t descriptors;
    long resident_kib; /* anonymous and shared memory, without the program's files */
    long peak_kib;     /* with them */
    double cpu_ms;
} footprint;

footprint footprint_of(pid_t process);
