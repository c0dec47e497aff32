/* The nodes that the kernel knows, found by parent and name. All of it needs vfs->lock. */
#ifndef VFS_NODE_H
#define VFS_NODE_H

#include "vfs/state.h"

enum node_kind {
    NODE_VERSION,
    NODE_DRAFT,
    NODE_ERRORS,
    /* The rest are folders. */
    NODE_FOLDER,
    NODE_ROOT,
    NODE_RAW,       /* .raw, in the root or in a snapshot */
    NODE_SNAPSHOTS, /* .snapshots */
    NODE_SNAPSHOT,
};

/* Counted, so that a rename can get its memory before it commits. */
struct leaf {
    unsigned refs;
    char text[];
};

struct node {
    struct table_link link;
    struct node *parent;
    struct leaf *leaf;
    uint64_t refs; /* the kernel's, its children's and ours */

    /* These two need no lock. The only change is from a draft that nobody holds to a version. */
    _Atomic enum node_kind kind;
    enum npy_view view;

    bool unlinked;
    bool name_cached; /* so an open may come without a lookup */
    unsigned readers;
    struct entry entry;
    struct content *content; /* a version's, while it has readers */
    struct edit *edit;       /* a draft's, while it is in use */
    atomic_uint_fast64_t bytes_read;
};

static inline bool node_is_folder(const struct node *node)
{
    return node->kind >= NODE_FOLDER;
}

/* NULL without memory. */
struct leaf *leaf_new(const char *text);
void leaf_release(struct leaf *leaf);

/* A new node with one reference. The root has no parent. */
int node_new(struct vfs *vfs, struct node *parent, const char *leaf, enum node_kind kind,
             enum npy_view view, const struct entry *entry, struct node **out_node);

/* The same, but gives the node that is there already for this folder or this version. */
int node_obtain(struct vfs *vfs, struct node *parent, const char *leaf, enum node_kind kind,
                enum npy_view view, const struct entry *entry, struct node **out_node);

struct node *node_retain(struct node *node);
void node_release(struct vfs *vfs, struct node *node, uint64_t count);

bool node_has_name(const struct node *node, const struct node *parent, const char *leaf);

/* Every node of a name in turn, from a NULL `previous` on. */
struct node *node_next(struct vfs *vfs, const struct node *parent, const char *leaf,
                       const struct node *previous);

void node_move(struct vfs *vfs, struct node *node, struct node *parent, struct leaf *leaf);

/* Every version of a name has the same st_ino, or cp would find it "replaced while being copied".
 */
uint64_t node_number(const struct node *node);
uint64_t node_child_number(uint64_t parent_number, const char *leaf);

/* Adds the node's path below `top`, or below the root if that is NULL. */
void node_path(const struct node *node, const struct node *top, struct text *path);

/* With `name_seconds` 0. */
void node_describe(struct node *node, struct node_info *out_info);

void nodes_deinit(struct vfs *vfs);

#endif
