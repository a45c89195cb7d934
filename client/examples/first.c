#include <stdio.h>
#include <stdlib.h>
#include <tensord.h>

int main(void) {
    td_error error;
    td_tensor x = {TD_FLOAT32, 2, {2, 2}, (float[]){1, 2, 3, 4}}, y;
    td_client *client = td_connect(NULL, &error);
    if (!client || !td_call(client, "pad", TD_ARGS(td_tensor_arg("x", &x), td_int_arg("pads", 1)),
                            &y, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (int i = 0; i < td_tensor_count(&y); i++)
        printf("%g%c", ((float *)y.data)[i], (i + 1) % y.shape[1] ? ' ' : '\n');
    free(y.data);
    td_close(client);
}
