/* What this process may use of the machine, as a container or a service manager has limited it.
 *
 * `root` is put before /proc and /sys: it is "" outside tests. */
#pragma once

#include <stddef.h>

/* The CPUs that affinity and the cgroup quota, rounded up, allow. */
int machine_cpus(const char *root);

size_t machine_ram_bytes(void);

/* The RAM, or the cgroup limit if that is less. */
size_t machine_memory_bytes(const char *root);
