/* Content of at most one array. */
#include "provider/provider.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>

struct single {
    struct content content;
    npyfs_tensor *tensor;
};

static int single_array(struct content *content, uint64_t index, npyfs_tensor **out_tensor)
{
    struct single *single = CONTAINER_OF(content, struct single, content);
    *out_tensor = NULL;
    if (index > 0 || !single->tensor)
        return error_set(ERANGE, "the file has no array %" PRIu64, index);
    *out_tensor = npyfs_tensor_retain(single->tensor);
    return 0;
}

static void single_destroy(struct content *content)
{
    struct single *single = CONTAINER_OF(content, struct single, content);
    npyfs_tensor_release(single->tensor);
    free(single);
}

static const struct content_ops single_ops = {.array = single_array, .destroy = single_destroy};

int content_new(const struct entry *entry, npyfs_tensor *tensor, struct content **out_content)
{
    *out_content = NULL;
    struct single *single = malloc(sizeof *single);
    if (!single)
        return error_no_memory();
    single->content.ops = &single_ops;
    refs_init(&single->content.refs);
    single->content.entry = *entry;
    single->tensor = tensor ? npyfs_tensor_retain(tensor) : NULL;
    *out_content = &single->content;
    return 0;
}

void entry_measure(struct entry *entry, const npyfs_tensor *tensor)
{
    entry->array_count = 1;
    for (enum npy_view view = 0; view < NPY_VIEW_COUNT; view++)
        entry->size[view] = npy_header_size(&tensor->layout, view, tensor->header_size) +
                            npy_data_size(&tensor->layout, view);
}

struct content *content_retain(struct content *content)
{
    refs_take(&content->refs);
    return content;
}

void content_release(struct content *content)
{
    if (content && refs_drop(&content->refs))
        content->ops->destroy(content);
}
