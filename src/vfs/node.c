#include "vfs/node.h"

#include "base/clock.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

struct leaf *leaf_new(const char *text)
{
    size_t size = strlen(text) + 1;
    struct leaf *leaf = malloc(sizeof *leaf + size);
    if (leaf) {
        leaf->refs = 1;
        memcpy(leaf->text, text, size);
    }
    return leaf;
}

void leaf_release(struct leaf *leaf)
{
    if (leaf && --leaf->refs == 0)
        free(leaf);
}

static uint64_t hash_name(const struct node *parent, const char *leaf)
{
    return table_hash(leaf, strlen(leaf)) + (uintptr_t)parent / sizeof *parent;
}

int node_new(struct vfs *vfs, struct node *parent, const char *leaf, enum node_kind kind,
             enum npy_view view, const struct entry *entry, struct node **out_node)
{
    *out_node = NULL;
    struct node *node = malloc(sizeof *node);
    if (!node)
        return error_no_memory();
    *node = (struct node){.parent = parent,
                          .leaf = leaf_new(leaf),
                          .refs = 1,
                          .kind = kind,
                          .view = view,
                          .entry = *entry};
    if (!node->leaf || table_insert(&vfs->nodes, &node->link, hash_name(parent, leaf)) < 0) {
        leaf_release(node->leaf);
        free(node);
        return error_no_memory();
    }
    if (parent)
        node_retain(parent);
    *out_node = node;
    return 0;
}

int node_obtain(struct vfs *vfs, struct node *parent, const char *leaf, enum node_kind kind,
                enum npy_view view, const struct entry *entry, struct node **out_node)
{
    bool stamped = kind == NODE_VERSION || kind == NODE_SNAPSHOT || kind == NODE_ERRORS;
    for (struct node *node = NULL; (node = node_next(vfs, parent, leaf, node));) {
        if (node->kind == kind && node->view == view &&
            (!stamped || node->entry.stamp == entry->stamp)) {
            node->entry = *entry;
            *out_node = node_retain(node);
            return 0;
        }
    }
    return node_new(vfs, parent, leaf, kind, view, entry, out_node);
}

struct node *node_retain(struct node *node)
{
    node->refs++;
    return node;
}

static void destroy(struct vfs *vfs, struct node *node)
{
    table_remove(&vfs->nodes, &node->link);
    leaf_release(node->leaf);
    free(node);
}

void node_release(struct vfs *vfs, struct node *node, uint64_t count)
{
    /* The root lives as long as the vfs. */
    if (!node || !node->parent || (node->refs -= count) > 0)
        return;
    node_release(vfs, node->parent, 1);
    destroy(vfs, node);
}

bool node_has_name(const struct node *node, const struct node *parent, const char *leaf)
{
    return node->parent == parent && strcmp(node->leaf->text, leaf) == 0;
}

struct node *node_next(struct vfs *vfs, const struct node *parent, const char *leaf,
                       const struct node *previous)
{
    struct table_link *link = previous ? table_find_next(&previous->link)
                                       : table_find(&vfs->nodes, hash_name(parent, leaf));
    for (; link; link = table_find_next(link)) {
        struct node *node = CONTAINER_OF(link, struct node, link);
        if (!node->unlinked && !node->is_private && node_has_name(node, parent, leaf))
            return node;
    }
    return NULL;
}

struct node *node_find_unopened_view(struct vfs *vfs, const struct node *parent, const char *leaf,
                                     pid_t thread)
{
    struct table_link *link = thread ? table_find(&vfs->nodes, hash_name(parent, leaf)) : NULL;
    for (; link; link = table_find_next(link)) {
        struct node *node = CONTAINER_OF(link, struct node, link);
        if (node->kind == NODE_VIEW && node->looked_up_by == thread && node_is_blank(node) &&
            !node->unlinked && node_has_name(node, parent, leaf))
            return node;
    }
    return NULL;
}

void node_move(struct vfs *vfs, struct node *node, struct node *parent, struct leaf *leaf)
{
    struct node *old_parent = node->parent;
    table_remove(&vfs->nodes, &node->link);
    leaf->refs++;
    leaf_release(node->leaf);
    node->leaf = leaf;
    node->parent = node_retain(parent);
    node->moved_at = ++vfs->moves;
    (void)table_insert(&vfs->nodes, &node->link, hash_name(parent, leaf->text));
    node_release(vfs, old_parent, 1);
}

void node_note_lookup(struct node *node, pid_t thread, struct node_info *out_info)
{
    bool alone = thread != 0 && (node->looked_up_by == 0 || node->looked_up_by == thread);
    node->looked_up_by = alone ? thread : SEVERAL_THREADS;
    node_describe(node, out_info);
}

/*
 * We never learn when a stat(2) is done with a node, so any other thread that has looked it up may
 * yet see its size. Where there is none, a save can use the node and needs no second attempt.
 */
void node_claim_for_writer(struct node *node, pid_t thread)
{
    if (thread != 0 && node->looked_up_by == thread && node->kind == NODE_VERSION &&
        node->readers == 0 && !node->name_cached && !node->unlinked)
        node->is_private = true;
}

void node_note_opened(struct node *node, pid_t thread)
{
    if (node->looked_up_by == thread)
        node->looked_up_by = 0;
}

struct node *node_become_draft(struct node *node, const struct entry *entry)
{
    node->kind = NODE_DRAFT;
    node->entry = *entry;
    node->is_private = false;
    node->bytes_read = 0;
    return node_retain(node);
}

uint64_t node_child_number(uint64_t parent_number, const char *leaf)
{
    return (hash_keyed(parent_number, leaf, strlen(leaf)) >> 1) | 2;
}

uint64_t node_number(const struct node *node)
{
    return node->parent ? node_child_number(node_number(node->parent), node->leaf->text) : 1;
}

void node_path(const struct node *node, const struct node *top, struct text *path)
{
    if (node == top || !node->parent) {
        text_add_string(path, "");
        return;
    }
    node_path(node->parent, top, path);
    text_add_string(path, path->size > 0 ? "/" : "");
    text_add_string(path, node->leaf->text);
}

/*
 * cp and stdio size their transfers by this, and each is a round trip. But numpy.load reads a block
 * that it then discards, so only a large file gets a large one.
 */
static blksize_t block_size(const struct node *node, uint64_t size)
{
    if (node->kind == NODE_DRAFT || (node->kind == NODE_VIEW && size == 0))
        return 64 * KIB;
    return (blksize_t)(size >= 64 * MIB ? MIB : size >= 16 * MIB ? 256 * KIB : 4 * KIB);
}

/*
 * How long the kernel may keep a status. The root's must expire soon, because no lookup refreshes
 * it. A draft's must last only until the kernel has checked its mode for an open.
 */
static double status_seconds(const struct node *node)
{
    if (node->kind == NODE_ERRORS || node->entry.shared ||
        (node->shown_view && node->entry.size[node->view] == 0))
        return 0;
    return node->kind == NODE_DRAFT || !node->parent ? 0.01 : 0.5;
}

void node_describe(struct node *node, struct node_info *out_info)
{
    const struct entry *entry = &node->entry;
    const struct attributes *attributes = &entry->attributes;
    uint64_t size = node_is_folder(node) ? 0 : entry->size[node->view];
    int64_t mtime_ns = entry->shared ? clock_now(CLOCK_REALTIME) : attributes->mtime_ns;

    *out_info = (struct node_info){
        .node = node,
        .status =
            {
                .st_ino = node_number(node),
                .st_mode = (node_is_folder(node) ? S_IFDIR : S_IFREG) | (attributes->mode & 07777),
                .st_nlink = !node->unlinked,
                .st_uid = attributes->uid,
                .st_gid = attributes->gid,
                .st_size = (off_t)size,
                .st_blksize = block_size(node, size),
                .st_blocks = (blkcnt_t)((size + 511) / 512),
                .st_atim = clock_to_timespec(attributes->atime_ns),
                .st_mtim = clock_to_timespec(mtime_ns),
                .st_ctim = clock_to_timespec(entry->ctime_ns),
            },
        .status_seconds = status_seconds(node),
    };
}

void nodes_deinit(struct vfs *vfs)
{
    for (struct table_link *link = table_next(&vfs->nodes, NULL), *next; link; link = next) {
        next = table_next(&vfs->nodes, link);
        destroy(vfs, CONTAINER_OF(link, struct node, link));
    }
    table_deinit(&vfs->nodes);
}
