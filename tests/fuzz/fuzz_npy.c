/* Parses bytes as a .npy file. What is accepted must keep its dtype and shape when written out. */
#include "client/tools/npy.h"
#include "tests/fuzz/target.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    npy_array array, again;
    td_error error;
    if (!npy_parse(bytes, size, &array, &error)) {
        REQUIRE(error.code != TD_OK && td_text_is_utf8(td_text_of(error.message)));
        return 0;
    }
    npy_header header = npy_header_of(&array.tensor);
    size_t written = header.size + td_tensor_bytes(&array.tensor);
    unsigned char *file = malloc(written);
    REQUIRE(file);
    npy_copy(&array, mempcpy(file, header.bytes, header.size));
    REQUIRE(npy_parse(file, written, &again, &error) && again.elements == file + header.size);
    REQUIRE(again.tensor.dtype == array.tensor.dtype &&
            td_same_shape(&again.tensor, &array.tensor));
    free(file);
    return 0;
}

void set_up_target(void) {
    static const char *const dictionaries[] = {
        "{'descr': '>f8', 'fortran_order': True, 'shape': (2, 1, 3), }  \n",
        "{u'descr': u'|u1', u'fortran_order': True, u'shape': (2L, 3L)}",
        "{\"shape\":(0,1099511627776,),\"fortran_order\":False,\"descr\":\"=i8\"}",
        "{'descr': '<c8', 'fortran_order': False, 'shape': ()}",
    };
    for (size_t i = 0; i < COUNT_OF(dictionaries); i++) {
        char file[192] = NPY_MAGIC "\2";
        file[8] = (char)snprintf(file + 12, sizeof file - 12, "%s", dictionaries[i]);
        add_seed(file, sizeof file);
    }
    for (td_dtype dtype = TD_FLOAT32; (int)dtype < TD_DTYPE_END; dtype++) {
        npy_header header =
            npy_header_of(&(td_tensor){dtype, (int)dtype % (TD_MAX_RANK + 1), {1, 2, 3}});
        add_seed(header.bytes, header.size + 8);
    }
}
