#include "client/tools/json.h"

#include "proto/text.h"

void json_print_string(const char *text, FILE *stream) {
    fputc('"', stream);
    while (*text) {
        char escaped[256];
        text += td_escape(td_text_of(text), escaped, sizeof escaped);
        for (const char *at = escaped; *at; at++) {
            if (*at == '"' || *at == '\\')
                fputc('\\', stream);
            fputc(*at, stream);
        }
    }
    fputc('"', stream);
}
