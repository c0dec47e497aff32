/* Types and shapes without values, which is all that can be had of an offer without asking. */
#include "provider/provider.h"

#include <stdlib.h>

static int refuse_values(npyfs_tensor *tensor, uint64_t offset, void *buffer, size_t size)
{
    (void)tensor;
    (void)offset;
    (void)buffer;
    (void)size;
    return error_set(ENODATA, "the tensor is offered, and its job was not asked for the values");
}

static void destroy_outline(npyfs_tensor *tensor)
{
    free(tensor);
}

static const struct tensor_ops outline_ops = {.read = refuse_values, .destroy = destroy_outline};

int outline_new(const struct layout *layout, npyfs_tensor **out_tensor)
{
    *out_tensor = malloc(sizeof **out_tensor);
    if (!*out_tensor)
        return error_no_memory();
    tensor_init(*out_tensor, &outline_ops, layout);
    return 0;
}

bool is_outline(const npyfs_tensor *tensor)
{
    return tensor->ops == &outline_ops;
}

struct description {
    npyfs_provider *provider;
    layout_fn *visit;
    void *context;
};

static int describe_by_opening(void *context, const char *path, const char *name,
                               const struct entry *entry)
{
    const struct description *description = context;
    if (entry->folder || entry->array_count != 1)
        return description->visit(description->context, path, name, entry, NULL);

    struct content *content;
    npyfs_tensor *tensor = NULL;
    int rc = provider_open(description->provider, path, &content);
    if (rc == -ENOENT || rc == -EISDIR)
        return 0; /* The file has gone since it was listed. */
    if (rc == 0 && content->entry.array_count == 1)
        rc = content->ops->array(content, 0, &tensor);
    if (rc == 0)
        rc = description->visit(description->context, path, name, &content->entry,
                                tensor ? &tensor->layout : NULL);
    npyfs_tensor_release(tensor);
    content_release(content);
    return rc;
}

int provider_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context)
{
    if (provider->ops->describe)
        return provider->ops->describe(provider, path, visit, context);
    struct description description = {provider, visit, context};
    struct entry entry;
    int rc = provider_stat(provider, path, &entry);
    if (rc < 0)
        return rc;
    return entry.folder ? provider_list(provider, path, true, describe_by_opening, &description)
                        : describe_by_opening(&description, path, NULL, &entry);
}

/* Returns 1 with the content, or 2 if the offer has made way for something else. */
static int make_outline(void *out_content, const char *path, const char *name,
                        const struct entry *entry, const struct layout *layout)
{
    (void)path;
    (void)name;
    if (!entry->offered)
        return 2;
    npyfs_tensor *outline;
    int rc = outline_new(layout, &outline);
    if (rc == 0)
        rc = content_new(entry, outline, out_content);
    npyfs_tensor_release(outline);
    return rc < 0 ? rc : 1;
}

int provider_peek(npyfs_provider *provider, const char *path, struct content **out_content)
{
    *out_content = NULL;
    struct entry entry;
    int rc = provider_stat(provider, path, &entry);
    if (rc == 0 && entry.offered)
        rc = provider_describe(provider, path, make_outline, out_content);
    if (rc < 0 || *out_content)
        return rc < 0 ? rc : 0;
    return provider_open(provider, path, out_content);
}
