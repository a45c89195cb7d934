/* The taps and weights of some neighbouring targets along one axis. */
#pragma once

#include "kernels/separable/axis_map.h"

enum { MAX_TARGETS = 1024, MAX_WEIGHTS = 16384 };

struct tap_table {
    const axis_map *map;
    bool maximum; /* there are no weights */
    int64_t count;
    int64_t first, span;         /* the source elements that the taps lie in */
    taps found[MAX_TARGETS];     /* counted from `first` */
    double weights[MAX_WEIGHTS]; /* map->max_taps for each target */
};

static inline int64_t tap_table_capacity(const axis_map *map) {
    return smaller(MAX_TARGETS, MAX_WEIGHTS / map->max_taps);
}

/* For a map whose weights are all 1. */
void weigh_alike(const axis_map *map, range targets, const taps *found, double *weights);

void tap_table_fill(struct tap_table *table, const axis_map *map, range targets, bool maximum);

/* An estimate of the time that each target adds to that. */
double tap_table_ns(const axis_map *map, bool maximum);
