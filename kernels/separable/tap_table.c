#include "kernels/separable/tap_table.h"

#include <math.h>

void weigh_alike(const axis_map *map, range targets, const taps *found, double *weights) {
    for (int64_t i = 0; i < length_of(targets); i++) {
        for (int64_t tap = 0; tap < found[i].count; tap++)
            weights[i * map->max_taps + tap] = 1;
    }
}

void tap_table_fill(struct tap_table *table, const axis_map *map, range targets, bool maximum) {
    table->map = map;
    table->maximum = maximum;
    table->count = length_of(targets);
    map->find(map, targets, table->found);
    if (!maximum)
        map->weigh(map, targets, table->found, table->weights);
    for (int64_t i = 0; map->halvings > 0 && i < table->count * map->max_taps; i++)
        table->weights[i] = ldexp(table->weights[i], -map->halvings);

    int64_t first = map->sources - 1, last = 0;
    taps *end = table->found + table->count;
    for (const taps *own = table->found; own < end; own++) {
        if (own->count > 0) {
            first = smaller(first, own->first);
            last = larger(last, own->first + (own->count - 1) * map->tap_stride);
        }
    }
    for (taps *own = table->found; own < end; own++)
        own->first = own->count > 0 ? own->first - first : 0;
    table->first = first;
    table->span = larger(last - first, 0) + 1;
}

double tap_table_ns(const axis_map *map, bool maximum) {
    return 5 + (2 + (maximum ? 0 : map->weight_ns)) * (double)map->max_taps;
}
