#include "tests/server/models.h"

#include "tests/onnx/script.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>

const char *model_tensor(const char *script) {
    static char *text;
    struct script parsed;
    size_t length;
    free(text);
    assert_true(script_parse(script, &parsed));
    FILE *stream = open_memstream(&text, &length);
    fprintf(stream, "{dtype uint8 shape [%zu] data <", parsed.size);
    for (size_t i = 0; i < 2 * parsed.size; i++)
        fputc("0123456789abcdef"[parsed.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15], stream);
    fputs(">}", stream);
    fclose(stream);
    script_free(&parsed);
    return text;
}

void write_model(const char *path, const char *script) {
    struct script parsed;
    assert_true(script_parse(script, &parsed));
    write_file(path, parsed.bytes, parsed.size);
    script_free(&parsed);
}
