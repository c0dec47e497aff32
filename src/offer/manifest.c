#include "offer/manifest.h"

#include "base/grow.h"
#include "provider/name.h"

#include <stdlib.h>
#include <string.h>

int manifest_new(struct manifest **out_manifest)
{
    *out_manifest = calloc(1, sizeof **out_manifest);
    if (!*out_manifest)
        return error_no_memory();
    refs_init(&(*out_manifest)->refs);
    return 0;
}

struct manifest *manifest_retain(struct manifest *manifest)
{
    refs_take(&manifest->refs);
    return manifest;
}

static void item_deinit(struct item *item)
{
    free(item->name);
    free(item->path);
    free(item->reason);
    npyfs_tensor_release(item->tensor);
}

void manifest_release(struct manifest *manifest)
{
    if (!manifest || !refs_drop(&manifest->refs))
        return;
    for (size_t i = 0; i < manifest->count; i++)
        item_deinit(&manifest->items[i]);
    free(manifest->items);
    tree_deinit(&manifest->offered);
    tree_deinit(&manifest->stored);
    free(manifest);
}

static int name_item(struct item *item, const char *name)
{
    struct text path = {0};
    int cut = name_to_path(name, &path);
    item->path = path.data;
    item->cut = cut > 0;
    item->name = strdup(name);
    if (cut < 0)
        return error_prefix(cut, "tensor %s", name);
    return item->name ? 0 : error_no_memory();
}

static int append(struct manifest *manifest, const struct item *item)
{
    if (manifest->count == MANIFEST_MAX_ITEMS)
        return error_set(E2BIG, "found more than %u offers", MANIFEST_MAX_ITEMS);
    struct tree *tree = item->flags & ITEM_STORED ? &manifest->stored : &manifest->offered;
    uint32_t node;
    int rc = grow(&manifest->items, &manifest->capacity, manifest->count + 1);
    if (rc < 0 || (rc = tree_insert(tree, item->path, &node)) < 0)
        return rc;
    if (tree->nodes[node].value != 0)
        return error_set(EEXIST, "found the tensor %s twice", item->name);
    manifest->items[manifest->count++] = *item;
    tree->nodes[node].value = (uint32_t)manifest->count;
    return 0;
}

/* Takes what the item holds, also on failure. */
static int add(struct manifest *manifest, const char *name, struct item item)
{
    int rc = name_item(&item, name);
    if (rc == 0)
        rc = append(manifest, &item);
    if (rc < 0)
        item_deinit(&item);
    return rc;
}

int manifest_add(struct manifest *manifest, const char *name, unsigned flags, npyfs_tensor *tensor)
{
    return add(manifest, name,
               (struct item){.flags = flags, .tensor = npyfs_tensor_retain(tensor)});
}

int manifest_add_outline(struct manifest *manifest, const char *name, unsigned flags,
                         const struct layout *layout)
{
    struct item item = {.flags = flags & ~(unsigned)ITEM_FILLED};
    int rc = outline_new(layout, &item.tensor);
    return rc < 0 ? rc : add(manifest, name, item);
}

int manifest_add_refusal(struct manifest *manifest, const char *name, int error, const char *reason)
{
    struct item item = {.error = error, .reason = strdup(reason)};
    return item.reason ? add(manifest, name, item) : error_no_memory();
}

struct item *manifest_find(const struct manifest *manifest, const struct tree *tree,
                           const char *path)
{
    uint32_t number = tree_value(tree, path);
    return number ? &manifest->items[number - 1] : NULL;
}

static int choose(void *chosen, const char *path, uint32_t number)
{
    (void)path;
    if (number)
        ((bool *)chosen)[number - 1] = true;
    return 0;
}

int manifest_choose(const struct manifest *manifest, const char *path, bool *chosen)
{
    uint32_t node;
    if (manifest->offered.count == 0 || !tree_find(&manifest->offered, path, &node))
        return 0;
    choose(chosen, path, manifest->offered.nodes[node].value);
    return tree_walk(&manifest->offered, node, true, choose, chosen);
}
