#include "server/base/machine.h"

#include <limits.h>
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Gives one group's own limit, or NaN. */
typedef double limit_reader(const char *folder);

/* The `index`th number in a file. NaN for "max", for -1, and where there is no such file. */
static double read_number(const char *folder, const char *name, int index) {
    char path[PATH_MAX], words[2][32] = {"", ""};
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return NAN;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    double number = index < count ? strtod(words[index], NULL) : 0;
    return number > 0 ? number : NAN;
}

static double read_cpus(const char *folder) {
    return fmin(read_number(folder, "cpu.max", 0) / read_number(folder, "cpu.max", 1),
                read_number(folder, "cpu.cfs_quota_us", 0) /
                    read_number(folder, "cpu.cfs_period_us", 0));
}

static double read_memory(const char *folder) {
    return fmin(fmin(read_number(folder, "memory.max", 0), read_number(folder, "memory.high", 0)),
                read_number(folder, "memory.limit_in_bytes", 0));
}

/* A group is bound by its ancestors too. In a container they may be all that is mounted. */
static double least_upwards(const char *root, const char *mount, char *group, limit_reader *read) {
    double least = NAN;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        char folder[PATH_MAX / 2];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, mount, group);
        least = fmin(least, read(folder));
    }
    return least;
}

static bool lists(char *controllers, const char *controller) {
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), controller) == 0)
            return true;
    }
    return false;
}

/* Each line is ID:CONTROLLERS:GROUP. Version 2 names no controllers. */
static double cgroup_limit(const char *root, const char *controller, limit_reader *read) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return NAN;
    double least = NAN;
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && !*controllers)
            least = fmin(least, least_upwards(root, "", group, read));
        else if (group && lists(controllers, controller))
            least = fmin(least, least_upwards(root, controller, group, read));
    }
    fclose(file);
    return least;
}

int machine_cpus(const char *root) {
    return (int)fmin(omp_get_num_procs(), ceil(cgroup_limit(root, "cpu", read_cpus)));
}

size_t machine_ram_bytes(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

size_t machine_memory_bytes(const char *root) {
    return (size_t)fmin((double)machine_ram_bytes(), cgroup_limit(root, "memory", read_memory));
}
