#include "cli/plain.h"

#include "base/util.h"
#include "npy/describe.h"
#include "provider/name.h"
#include "source/load.h"
#include "stores/text.h"
#include "tensor/slice.h"
#include "text/cells.h"

#include <stdlib.h>
#include <string.h>

/* It is all held in memory. */
#define MAX_PLAIN_SIZE (4 * GIB)

static bool is_named_bin(const char *path)
{
    const char *leaf = path_leaf(path);
    return strcmp(leaf + path_stem_size(leaf), ".bin") == 0;
}

static bool opens_as_source(const char *path)
{
    npyfs_provider *source = NULL;
    bool opens = npyfs_provider_open(path, NULL, &source) == 0;
    npyfs_provider_release(source);
    return opens;
}

bool plain_is_file(const char *path)
{
    struct input *input;
    if (is_common_store_file(path) || input_open(path, &input) < 0)
        return false;
    bool plain;
    if (is_named_bin(path)) {
        /* A placeholder for a model's weights is left to get the advice that a source does. */
        uint8_t head[FORMAT_HEAD_SIZE];
        size_t size = min_u64(input->size, sizeof head);
        plain = input_read(input, 0, head, size) == 0 &&
                classify_bytes(head, size) != BYTES_LFS_POINTER && !opens_as_source(path);
    } else {
        plain = text_file_probe(input);
    }
    input_release(input);
    return plain;
}

/* Text in an older encoding is not UTF-8, but like any text it has no control characters. */
static bool is_text(const struct text *bytes)
{
    struct text converted = {0};
    struct cursor cursor;
    bool text =
        cursor_init(&cursor, bytes->data, min_u64(bytes->size, FORMAT_HEAD_SIZE), &converted) == 0;
    for (; text && cursor.at < cursor.end; cursor.at++)
        text = (unsigned char)*cursor.at >= ' ' || strchr("\t\n\r", *cursor.at);
    text_deinit(&converted);
    return text;
}

int plain_read(struct plain *plain, FILE *stream, const char *path)
{
    *plain = (struct plain){0};
    char piece[64 * KIB];
    int rc = 0;
    do {
        text_add(&plain->bytes, piece, fread(piece, 1, sizeof piece, stream));
        if (!plain->kind)
            plain->kind = !is_named_bin(path) && is_text(&plain->bytes) ? &view_txt : &view_bin;
        rc = ferror(stream) ? error_from_errno("cannot read") : text_status(&plain->bytes);
        if (rc == 0 && plain->bytes.size > MAX_PLAIN_SIZE)
            rc = error_set(EFBIG,
                           "found over 4 GiB with no header, which is the limit; save it as NPY");
    } while (rc == 0 && !feof(stream));
    return rc;
}

int plain_check_as_new(const struct plain *plain)
{
    npyfs_tensor *values = NULL;
    int rc = plain->kind->parse(plain->bytes.data, plain->bytes.size, NULL, NPY_WIDE, &values);
    npyfs_tensor_release(values);
    return rc;
}

int plain_feed(const struct plain *plain, npyfs_provider *target, const char *name)
{
    struct place place;
    int rc = provider_find(target, name, &place);
    const char *index = rc == 0 && !place.exists ? slice_find(name) : NULL;
    char *whole = strndup(name, index ? (size_t)(index - name) : strlen(name));
    if (index) {
        free(place.path);
        place.path = NULL;
    }
    if (rc == 0 && !whole)
        rc = error_no_memory();
    if (rc == 0 && index)
        rc = provider_find(target, whole, &place);
    if (rc == 0 && index && !place.exists)
        rc = error_set(ENOENT, "there is no tensor %s", whole);
    if (rc == 0) {
        struct feed feed = {.provider = target,
                            .path = place.path,
                            .name = place.cut ? whole : NULL,
                            .kind = plain->kind,
                            .index = index};
        rc = feed_commit(&feed, plain->bytes.data, plain->bytes.size);
    }
    free(place.path);
    free(whole);
    return rc;
}
