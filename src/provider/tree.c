#include "provider/tree.h"

#include "base/grow.h"
#include "base/table.h"

#include <stdlib.h>
#include <string.h>

static uint32_t hash_of(uint32_t parent, const char *leaf, size_t size)
{
    return (uint32_t)(table_hash(leaf, size) + parent * UINT64_C(0x9e3779b97f4a7c15));
}

/* The slot that has the child, or the free one where it belongs. */
static uint32_t *slot_of(const struct tree *tree, uint32_t parent, const char *leaf, size_t size,
                         uint32_t hash)
{
    for (size_t at = hash;; at++) {
        uint32_t *slot = &tree->slots[at & (tree->slot_count - 1)];
        if (*slot == TREE_ROOT)
            return slot;
        const struct tree_node *node = &tree->nodes[*slot];
        const char *other = tree->leaves.data + node->leaf;
        if (node->hash == hash && node->parent == parent && strncmp(other, leaf, size) == 0 &&
            other[size] == '\0')
            return slot;
    }
}

/* Makes room for one more node, and makes the root if it is missing. */
static int reserve(struct tree *tree)
{
    int rc = grow(&tree->nodes, &tree->capacity, tree->count + 2);
    if (rc < 0)
        return rc;
    if (tree->count == 0)
        tree->nodes[tree->count++] = (struct tree_node){0};
    if (tree->count * 2 <= tree->slot_count)
        return 0;

    size_t slot_count = tree->slot_count ? tree->slot_count * 2 : 16;
    uint32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return error_no_memory();
    for (uint32_t node = 1; node < tree->count; node++) {
        size_t at = tree->nodes[node].hash;
        while (slots[at & (slot_count - 1)] != TREE_ROOT)
            at++;
        slots[at & (slot_count - 1)] = node;
    }
    free(tree->slots);
    tree->slots = slots;
    tree->slot_count = slot_count;
    return 0;
}

/* Moves `*node` on to its child `leaf`. */
static int descend(struct tree *tree, const char *leaf, size_t size, uint32_t *node)
{
    int rc = reserve(tree);
    if (rc < 0)
        return rc;
    uint32_t hash = hash_of(*node, leaf, size);
    uint32_t *slot = slot_of(tree, *node, leaf, size, hash);
    if (*slot == TREE_ROOT) {
        /* Every node takes a byte of `leaves`, so this bounds their count as well. */
        size_t start = tree->leaves.size;
        if (start + size >= UINT32_MAX)
            return error_set(EFBIG, "found more than 4 GiB of names");
        text_add(&tree->leaves, leaf, size);
        text_add(&tree->leaves, "", 1);
        if (tree->leaves.failed)
            return text_status(&tree->leaves);
        *slot = (uint32_t)tree->count++;
        tree->nodes[*slot] = (struct tree_node){.parent = *node,
                                                .sibling = tree->nodes[*node].child,
                                                .hash = hash,
                                                .leaf = (uint32_t)start};
        tree->nodes[*node].child = *slot;
    }
    *node = *slot;
    return 0;
}

int tree_insert(struct tree *tree, const char *path, uint32_t *out_node)
{
    *out_node = TREE_ROOT;
    if (!*path)
        return reserve(tree);
    for (;;) {
        const char *end = strchrnul(path, '/');
        int rc = descend(tree, path, (size_t)(end - path), out_node);
        if (rc < 0 || !*end)
            return rc;
        path = end + 1;
    }
}

bool tree_find(const struct tree *tree, const char *path, uint32_t *out_node)
{
    *out_node = TREE_ROOT;
    if (!*path || !tree->slots)
        return !*path;
    for (;;) {
        size_t size = (size_t)(strchrnul(path, '/') - path);
        *out_node = *slot_of(tree, *out_node, path, size, hash_of(*out_node, path, size));
        if (*out_node == TREE_ROOT || !path[size])
            return *out_node != TREE_ROOT;
        path += size + 1;
    }
}

uint32_t tree_value(const struct tree *tree, const char *path)
{
    uint32_t node;
    return tree->count > 0 && tree_find(tree, path, &node) ? tree->nodes[node].value : 0;
}

/* Recurses once for each folder, which names limit. */
static void add_path(const struct tree *tree, uint32_t node, struct text *path)
{
    if (tree->nodes[node].parent != TREE_ROOT) {
        add_path(tree, tree->nodes[node].parent, path);
        text_add(path, "/", 1);
    }
    text_add_string(path, tree->leaves.data + tree->nodes[node].leaf);
}

struct selection {
    uint32_t *nodes;
    size_t count;
    size_t capacity;
};

static int select_children(const struct tree *tree, uint32_t parent, struct selection *selection)
{
    for (uint32_t node = tree->nodes[parent].child; node; node = tree->nodes[node].sibling) {
        int rc = grow(&selection->nodes, &selection->capacity, selection->count + 1);
        if (rc < 0)
            return rc;
        selection->nodes[selection->count++] = node;
    }
    return 0;
}

static int newest_first(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left < right) - (left > right);
}

int tree_walk(const struct tree *tree, uint32_t top, bool deep, tree_visit_fn *visit, void *context)
{
    struct selection selection = {0};
    int rc = tree->count > 0 ? select_children(tree, top, &selection) : 0;
    size_t child_count = selection.count;
    for (size_t i = 0; deep && rc == 0 && i < selection.count; i++)
        rc = select_children(tree, selection.nodes[i], &selection);
    if (selection.count > child_count)
        qsort(selection.nodes, selection.count, sizeof *selection.nodes, newest_first);

    struct text path = {0};
    for (size_t i = selection.count; rc == 0 && i-- > 0;) {
        text_truncate(&path, 0);
        add_path(tree, selection.nodes[i], &path);
        rc = path.failed ? text_status(&path)
                         : visit(context, path.data, tree->nodes[selection.nodes[i]].value);
    }
    text_deinit(&path);
    free(selection.nodes);
    return rc;
}

void tree_deinit(struct tree *tree)
{
    free(tree->nodes);
    free(tree->slots);
    text_deinit(&tree->leaves);
    *tree = (struct tree){0};
}
