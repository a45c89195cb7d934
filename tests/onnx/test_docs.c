/* Holds the list of operators in docs/onnx.md against the importer's table. */
#include "graph/onnx/operators/table.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_OPERATORS = 512 };

/* Takes the words of the second column of the table with this heading. */
static size_t read_listed(const struct onnx_operator *listed[MOST_OPERATORS]) {
    FILE *file = fopen(PROJECT_FOLDER "/docs/onnx.md", "r");
    assert_non_null(file);
    char line[1024];
    while (fgets(line, sizeof line, file) && strcmp(line, "| Kind | Operators |\n") != 0) {
    }
    size_t count = 0;
    while (fgets(line, sizeof line, file) && *line == '|') {
        const char *domain = strstr(line, "`com.microsoft`") ? MICROSOFT : "";
        for (char *word = strtok(strchr(line + 1, '|'), " |-\n"); word;
             word = strtok(NULL, " |\n")) {
            assert_true(count < MOST_OPERATORS);
            char name[64];
            snprintf(name, sizeof name, "%s%s", domain, word);
            if (!(listed[count++] = onnx_operator_find(name)))
                fail_msg("%s is listed, but does not load", word);
        }
    }
    fclose(file);
    return count;
}

TEST(the_list_has_each_operator_once) {
    const struct onnx_operator *listed[MOST_OPERATORS];
    size_t count = read_listed(listed);
    for (const struct onnx_operator *const *family = onnx_families; *family; family++) {
        for (const struct onnx_operator *op = *family; op->name; op++) {
            int times = 0;
            for (size_t i = 0; i < count; i++)
                times += listed[i] == op;
            if (times != 1)
                fail_msg("%s is listed %d times", op->name, times);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_list_has_each_operator_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
