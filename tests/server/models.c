#include "tests/server/models.h"

#include "tests/onnx/script.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>

const char *tensor_text(const td_tensor *tensor) {
    static char *text;
    const uint8_t *bytes = tensor->data;
    size_t length;
    free(text);
    FILE *stream = open_memstream(&text, &length);
    fprintf(stream, "{dtype %s shape [", td_dtype_name(tensor->dtype));
    for (int i = 0; i < tensor->rank; i++)
        fprintf(stream, " %jd", (intmax_t)tensor->shape[i]);
    fputs("] data <", stream);
    for (size_t i = 0, digits = 2 * td_tensor_bytes(tensor); i < digits; i++)
        fputc("0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15], stream);
    fputs(">}", stream);
    fclose(stream);
    return text;
}

const char *model_tensor(const char *script) {
    struct script parsed;
    assert_true(script_parse(script, &parsed));
    const char *text = tensor_text(&(td_tensor){TD_UINT8, 1, {(int64_t)parsed.size}, parsed.bytes});
    script_free(&parsed);
    return text;
}

void write_model(const char *path, const char *script) {
    struct script parsed;
    assert_true(script_parse(script, &parsed));
    write_file(path, parsed.bytes, parsed.size);
    script_free(&parsed);
}
