#include "client/tools/npz.h"

#include "client/tools/arena.h"
#include "client/tools/npy.h"

#include <stdlib.h>
#include <string.h>
#include <zip.h>

#define ENDING ".npy"

static bool fail_with(const char *summary, zip_error_t *cause, td_error *error) {
    return td_fail(error, TD_INVALID_ARGUMENT, "%s: %s", summary, zip_error_strerror(cause));
}

/* The archive owns `*source`. It is NULL after a failure. */
static zip_t *open_in_memory(const void *bytes, size_t size, int flags, zip_source_t **source,
                             td_error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    *source = zip_source_buffer_create(bytes, size, false, &cause);
    zip_t *zip = *source ? zip_open_from_source(*source, flags, &cause) : NULL;
    if (!zip) {
        fail_with("the .npz archive is cut off or damaged", &cause, error);
        zip_source_free(*source);
    }
    zip_error_fini(&cause);
    return zip;
}

/* Its `bytes` are NULL if the member is no array. */
static td_text array_name(zip_t *zip, zip_uint64_t index) {
    const char *name = zip_get_name(zip, index, ZIP_FL_ENC_GUESS) ?: "";
    size_t length = strlen(name), ending = strlen(ENDING);
    bool is_array = length >= ending && strcmp(name + length - ending, ENDING) == 0;
    return is_array ? (td_text){name, length - ending} : (td_text){0};
}

static bool find_array(zip_t *zip, const char *name, bool or_only, zip_uint64_t *index,
                       td_error *error) {
    td_phrase names = {""};
    size_t arrays = 0;
    for (zip_uint64_t i = 0; i < (zip_uint64_t)zip_get_num_entries(zip, 0); i++) {
        td_text found = array_name(zip, i);
        if (!found.bytes)
            continue;
        *index = i;
        if (td_text_is(found, name))
            return true;
        arrays++;
        td_list_append(&names, td_quote(found).string);
    }
    if (arrays == 0)
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "it is a ZIP archive, such as a .pt file, but no .npz; save the tensor with "
                       "numpy.save");
    return (or_only && arrays == 1) ||
           td_fail(error, TD_INVALID_ARGUMENT, "it has no array %s; write FILE:NAME for one of %s",
                   td_quote(td_text_of(name)).string, names.string);
}

static bool read_member(zip_t *zip, zip_uint64_t index, struct file *member, td_error *error) {
    zip_stat_t status;
    zip_file_t *reader =
        zip_stat_index(zip, index, 0, &status) == 0 ? zip_fopen_index(zip, index, 0) : NULL;
    if (!reader)
        return fail_with("cannot read the .npz archive", zip_get_error(zip), error);
    *member =
        (struct file){status.size <= TD_MAX_COUNT ? calloc(status.size + 1, 1) : NULL, status.size};
    /* The second read meets the end, where libzip compares the checksum. */
    bool whole = member->bytes &&
                 zip_fread(reader, member->bytes, status.size) == (zip_int64_t)status.size &&
                 zip_fread(reader, &(char){0}, 1) == 0;
    if (!member->bytes)
        td_error_set(error, TD_NO_MEMORY, "no memory for an array of %zu bytes", member->size);
    else if (!whole)
        fail_with("the .npz archive is damaged", zip_file_get_error(reader), error);
    zip_fclose(reader);
    return whole;
}

bool npz_extract(const struct file *archive, const char *name, bool or_only, struct file *member,
                 td_error *error) {
    *member = (struct file){0};
    zip_source_t *source;
    zip_t *zip = open_in_memory(archive->bytes, archive->size, ZIP_RDONLY, &source, error);
    if (!zip)
        return false;
    zip_uint64_t index = 0;
    bool extracted =
        find_array(zip, name, or_only, &index, error) && read_member(zip, index, member, error);
    zip_discard(zip);
    return extracted;
}

/* libzip reads the header and the elements when the archive is closed. */
static bool add_array(zip_t *zip, const td_result *array) {
    npy_header *header = arena_allocate(1, sizeof *header);
    *header = npy_header_of(&array->tensor);
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)header->bytes, header->size},
                                     {array->tensor.data, td_tensor_bytes(&array->tensor)}};
    const char *name = arena_print("%s" ENDING, *array->name ? array->name : "arr_0");
    zip_source_t *source = zip_source_buffer_fragment(zip, parts, parts[1].length ? 2 : 1, false);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0;
}

static bool copy_out(zip_source_t *source, struct output *output, td_error *error) {
    char block[1 << 16];
    zip_int64_t size = zip_source_open(source) == 0 ? 1 : -1;
    while (size > 0 && (size = zip_source_read(source, block, sizeof block)) > 0) {
        if (!output_write(output, block, (size_t)size, error))
            return false;
    }
    return size == 0 || fail_with("cannot make the .npz archive", zip_source_error(source), error);
}

/* The archive is made in memory, since libzip seeks and the output may be a pipe. */
bool npz_write(struct output *output, const td_result *arrays, size_t count, td_error *error) {
    zip_source_t *source;
    zip_t *zip = open_in_memory(NULL, 0, ZIP_TRUNCATE, &source, error);
    if (!zip)
        return false;
    zip_source_keep(source);
    bool made = true;
    for (size_t i = 0; made && i < count; i++)
        made = add_array(zip, &arrays[i]);
    made = made && zip_close(zip) == 0;
    if (!made) {
        fail_with("cannot make the .npz archive", zip_get_error(zip), error);
        zip_discard(zip);
    }
    bool written = made && copy_out(source, output, error);
    zip_source_free(source);
    return written;
}
