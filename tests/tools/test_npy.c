#include "client/tools/npy.h"
#include "tests/testing.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    unsigned char bytes[1024];
    size_t size;
} file;

static file make_file(int version, const char *dictionary, const void *elements, size_t size) {
    file made = {NPY_MAGIC, version == 1 ? 10 : 12};
    size_t length = strlen(dictionary);
    made.bytes[6] = (unsigned char)version;
    made.bytes[8] = (unsigned char)length;
    mempcpy(mempcpy(made.bytes + made.size, dictionary, length), elements, size);
    made.size += length + size;
    return made;
}

/* From a block of just that size, so that the sanitizer sees any read past its end. */
static bool parses(const file *given, size_t size, td_error *error) {
    npy_array array;
    void *exact = memcpy(malloc(size ?: 1), given->bytes, size);
    bool parsed = npy_parse(exact, size, &array, error);
    if (parsed) {
        void *elements = malloc(td_tensor_bytes(&array.tensor) ?: 1);
        npy_copy(&array, elements);
        free(elements);
    }
    free(exact);
    return parsed;
}

static void assert_reads(file given, td_dtype dtype, const char *shape, const void *wanted) {
    npy_array array;
    td_error error;
    unsigned char elements[256];
    if (!npy_parse(given.bytes, given.size, &array, &error))
        fail_msg("%s", error.message);
    assert_int_equal(array.tensor.dtype, dtype);
    assert_string_equal(td_shape_phrase(&array.tensor).string, shape);
    npy_copy(&array, elements);
    assert_memory_equal(elements, wanted, td_tensor_bytes(&array.tensor));
}

static const float six[] = {1, 2, 3, 4, 5, 6};
static const char usual[] = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }   \n";

TEST(every_version_and_spelling_of_the_header_is_read) {
    static const char *const dictionaries[] = {
        usual,
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }",
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2, 3)}",
        "{\"shape\":(2,3,),\"fortran_order\":False,\"descr\":\"=f4\"}",
        " {\n'descr' : 'f4' ,\t'fortran_order' : False , 'shape' : ( 2 , 3 ) }",
    };
    for (int version = 1; version <= 3; version++)
        for (size_t i = 0; i < COUNT_OF(dictionaries); i++)
            assert_reads(make_file(version, dictionaries[i], six, sizeof six), TD_FLOAT32, "[2, 3]",
                         six);
}

TEST(rank_0_and_empty_arrays_are_read) {
    assert_reads(make_file(1, "{'descr':'<f4','fortran_order':True,'shape':()}", six, 4),
                 TD_FLOAT32, "[]", six);
    assert_reads(make_file(1, "{'descr':'<i8','fortran_order':True,'shape':(3,0)}", six, 0),
                 TD_INT64, "[3, 0]", six);
}

TEST(fortran_order_becomes_row_major) {
    uint8_t stored[24], wanted[24];
    for (int i = 0; i < 24; i++) {
        stored[i / 12 + i / 4 % 3 * 2 + i % 4 * 6] = (uint8_t)i;
        wanted[i] = (uint8_t)i;
    }
    assert_reads(make_file(1, "{'descr':'|u1','fortran_order':True,'shape':(2,3,4)}", stored, 24),
                 TD_UINT8, "[2, 3, 4]", wanted);
}

TEST(big_endian_elements_are_swapped) {
    assert_reads(make_file(1, "{'descr':'>f4','fortran_order':False,'shape':(2,)}",
                           "\x3f\x80\0\0\x40\0\0\0", 8),
                 TD_FLOAT32, "[2]", six);
    assert_reads(
        make_file(1, "{'descr':'>i8','fortran_order':True,'shape':(1,)}", "\1\2\3\4\5\6\7\10", 8),
        TD_INT64, "[1]", &(int64_t){0x0102030405060708});
}

TEST(every_dtype_has_its_code) {
    static const char *const codes[TD_DTYPE_END] = {NULL,  "<f4", "<f8", "|u1", "<i8", "|b1",
                                                    "|i1", "<i2", "<u2", "<i4", "<f2"};
    for (td_dtype dtype = TD_FLOAT32; (int)dtype < TD_DTYPE_END; dtype++) {
        npy_header header = npy_header_of(&(td_tensor){dtype, 1, {2}, NULL});
        assert_contains(header.bytes + 10, codes[dtype]);
        assert_reads(make_file(1, header.bytes + 10, six, sizeof six), dtype, "[2]", six);
    }
    assert_reads(make_file(1, "{'descr':'>u2','fortran_order':False,'shape':(2,)}", "\1\2\3\4", 4),
                 TD_UINT16, "[2]", (uint16_t[]){0x0102, 0x0304});
}

TEST(a_refusal_names_its_cause) {
    static const char *const cases[][2] = {
        {"{'descr': '<c8'}", "is complex64"},
        {"{'descr': '<f16'}", "is float128"},
        {"{'descr': '>u4'}", "is uint32"},
        {"{'descr': '|O'}", "is object"},
        {"{'descr': '<U12'}", "is str"},
        {"{'descr': 'z9'}", "is \"z9\""},
        {"{'descr': [('a', '<f4')]}", "is structured"},
        {"{'descr': 4}", "expected a dtype"},
        {"{'descr': '<f4}", "expected a dtype"},
        {"{'descr': '<f4', 'shape': (1,)}", "no fortran_order"},
        {"{'fortran_order': 0}", "True or False"},
        {"{'shape': 3}", "expected a shape"},
        {"{'shape': (-1,)}", "expected an axis"},
        {"{'shape': (99999999999999999999,)}", "expected an axis"},
        {"{'shape': (1,1,1,1,1,1,1,1,1)}", "more than 8 axes"},
        {"{'descr':'<f4','fortran_order':False,'shape':(4294967296,4294967296)}", "over the limit"},
        {"{'descr':'<f4','fortran_order':False,'shape':(7,)}", "28 bytes, and only 24"},
        {"{'other': 1}", "\"other\""},
        {"{'shape': () 'descr'", "the dictionary's end"},
        {"[]", "expected a dictionary"},
    };
    td_error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        file given = make_file(1, cases[i][0], six, sizeof six);
        assert_false(parses(&given, given.size, &error));
        assert_contains(error.message, cases[i][1]);
    }
    file later = make_file(4, usual, six, sizeof six);
    assert_false(parses(&later, later.size, &error));
    assert_contains(error.message, "version is 4");
}

TEST(a_file_cut_anywhere_is_refused) {
    file whole = make_file(2, usual, six, sizeof six);
    for (size_t size = 0; size < whole.size; size++) {
        td_error error;
        assert_false(parses(&whole, size, &error));
        assert_contains(error.message, size < 6 ? "not a .npy file" : "cut off");
    }
}

TEST(any_one_wrong_byte_gives_a_tensor_or_a_message) {
    file whole = make_file(1, usual, six, sizeof six);
    for (size_t i = 0; i < whole.size * 256; i++) {
        file changed = whole;
        td_error error;
        changed.bytes[i / 256] = (unsigned char)i;
        if (!parses(&changed, changed.size, &error))
            assert_true(*error.message && td_text_is_utf8(td_text_of(error.message)));
    }
}

TEST(the_header_is_the_one_that_numpy_writes) {
    static const struct {
        td_tensor tensor;
        const char *dictionary;
    } cases[] = {
        {{TD_FLOAT64, 0, {0}, NULL}, "{'descr': '<f8', 'fortran_order': False, 'shape': (), } "},
        {{TD_UINT8, 1, {5}, NULL}, "{'descr': '|u1', 'fortran_order': False, 'shape': (5,), } "},
        {{TD_INT64, 2, {0, 7}, NULL},
         "{'descr': '<i8', 'fortran_order': False, 'shape': (0, 7), }"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        npy_header header = npy_header_of(&cases[i].tensor);
        assert_int_equal(header.size, 128);
        assert_memory_equal(header.bytes, NPY_MAGIC "\1\0\x76\0", 10);
        assert_memory_equal(header.bytes + 10, cases[i].dictionary, strlen(cases[i].dictionary));
        assert_memory_equal(header.bytes + 126, " \n", 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_and_spelling_of_the_header_is_read),
        cmocka_unit_test(rank_0_and_empty_arrays_are_read),
        cmocka_unit_test(fortran_order_becomes_row_major),
        cmocka_unit_test(big_endian_elements_are_swapped),
        cmocka_unit_test(every_dtype_has_its_code),
        cmocka_unit_test(a_refusal_names_its_cause),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        cmocka_unit_test(any_one_wrong_byte_gives_a_tensor_or_a_message),
        cmocka_unit_test(the_header_is_the_one_that_numpy_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
