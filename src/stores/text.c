#include "stores/text.h"

#include "base/util.h"
#include "provider/name.h"
#include "text/read.h"
#include "text/survey.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool probe_text(const uint8_t *head, size_t size)
{
    return survey_recognizes(head, size);
}

bool text_file_probe(const struct input *input)
{
    const char *leaf = path_leaf(input->path), *ending = leaf + path_stem_size(leaf);
    static const char *const endings[] = {".csv", ".tsv", ".txt"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0)
            return true;
    uint8_t head[FORMAT_HEAD_SIZE];
    size_t size = min_u64(input->size, sizeof head);
    return input_read(input, 0, head, size) == 0 && probe_text(head, size);
}

/* Only parsing tells the shape, so the index keeps the values too. A tensor must outlive it. */
static int open_values(const struct index_item *item, npyfs_tensor **out_tensor)
{
    int rc = tensor_new(item->layout, out_tensor);
    if (rc != 0)
        return rc;
    memcpy((*out_tensor)->data, item->extra, item->extra_size);
    (*out_tensor)->flags = 0;
    return 0;
}

static int parse_file(const struct input *input, npyfs_tensor **out_values)
{
    int rc = text_check_size(input->size);
    if (rc < 0)
        return rc;
    char *bytes = malloc(input->size + 1);
    rc = bytes ? input_read(input, 0, bytes, input->size) : error_no_memory();
    if (rc == 0)
        rc = text_read(bytes, input->size, NULL, out_values);
    free(bytes);
    return rc;
}

static int load_text(struct index *index, struct input *input)
{
    npyfs_tensor *values;
    int rc = parse_file(input, &values);
    if (rc != 0)
        return rc;
    const char *leaf = path_leaf(input->path);
    struct index_item item = {.name = leaf,
                              .name_size = path_stem_size(leaf),
                              .layout = &values->layout,
                              .input = input,
                              .open = open_values,
                              .extra = values->data,
                              .extra_size = values->layout.bytes};
    rc = index_add(index, &item);
    npyfs_tensor_release(values);
    return rc;
}

const struct format format_text = {.name = "text", .probe = probe_text, .load = load_text};
