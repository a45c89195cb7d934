#include "graph/onnx/names.h"

#include <stdlib.h>

static int compare_entries(const void *a, const void *b) {
    return td_text_compare(((const name_entry *)a)->name, ((const name_entry *)b)->name);
}

void name_table_add(struct name_table *table, td_text name, void *item) {
    table->entries[table->count++] = (name_entry){name, item};
}

const name_entry *name_table_sort(struct name_table *table) {
    qsort(table->entries, table->count, sizeof *table->entries, compare_entries);
    for (size_t i = 1; i < table->count; i++) {
        if (compare_entries(&table->entries[i - 1], &table->entries[i]) == 0)
            return &table->entries[i];
    }
    return NULL;
}

name_entry *name_table_find(const struct name_table *table, td_text name) {
    return bsearch(&(name_entry){name}, table->entries, table->count, sizeof *table->entries,
                   compare_entries);
}
