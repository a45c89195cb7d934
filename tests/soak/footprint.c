#include "tests/soak/footprint.h"

#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static long status_figure(pid_t process, const char *key) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", process);
    FILE *file = fopen(path, "r");
    long figure = -1;
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0)
            figure = strtol(line + strlen(key), NULL, 10);
    }
    assert_true(file && fclose(file) == 0 && figure >= 0);
    return figure;
}

footprint footprint_of(pid_t process) {
    clockid_t clock;
    struct timespec used = {0};
    assert_true(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &used) == 0);
    return (footprint){
        .descriptors = count_descriptors(process),
        .resident_kib = status_figure(process, "RssAnon:") + status_figure(process, "RssShmem:"),
        .peak_kib = status_figure(process, "VmHWM:"),
        .cpu_ms = (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6,
    };
}
