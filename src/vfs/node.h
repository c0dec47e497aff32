/*
 * The nodes that the kernel knows, found by parent and name. All of it needs vfs->lock.
 *
 * A file's node is normally shared by all who look up that version. A private node was given to one
 * thread and is never found by name again. It is blank until it is opened, and since nobody else
 * can be looking at it, that open may turn it into a draft or into another version.
 */
#ifndef VFS_NODE_H
#define VFS_NODE_H

#include "vfs/state.h"

enum node_kind {
    NODE_VERSION,
    NODE_DRAFT,
    NODE_VIEW, /* always private */
    NODE_ERRORS,
    /* The rest are folders. */
    NODE_FOLDER,
    NODE_ROOT,
    NODE_RAW,       /* .raw, in the root or in a snapshot */
    NODE_SNAPSHOTS, /* .snapshots */
    NODE_SNAPSHOT,
};

/* It has a count of references, so that a rename can get all its memory before it commits. */
struct leaf {
    unsigned refs;
    char text[];
};

#define SEVERAL_THREADS ((pid_t)-1)

struct node {
    struct table_link link;
    struct node *parent;
    struct leaf *leaf;
    uint64_t refs; /* the kernel's, its children's and ours */

    /* These two need no lock. The kind of a file changes only while no handle has it. */
    _Atomic enum node_kind kind;
    enum npy_view view;

    bool unlinked;
    bool is_private;
    bool name_cached;        /* The kernel may keep its name, so an open may come with no lookup. */
    bool draft_was_readable; /* The kernel may have pages of its draft. */
    /* The thread that has looked it up and not opened it since, or 0; SEVERAL_THREADS if unsure. */
    pid_t looked_up_by;
    uint64_t moved_at; /* the value of vfs->moves after its last move */
    unsigned readers;
    struct entry entry;
    struct content *content; /* a version's, while it has readers */
    struct edit *edit;       /* a draft's, while it is in use */
    struct view *shown_view; /* a view's, while it has readers */
    atomic_uint_fast64_t bytes_read;
};

static inline bool node_is_folder(const struct node *node)
{
    return node->kind >= NODE_FOLDER;
}

static inline bool node_is_blank(const struct node *node)
{
    return node->is_private && node->readers == 0;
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

/* Every shared node of a name in turn, from a NULL `previous` on. */
struct node *node_next(struct vfs *vfs, const struct node *parent, const char *leaf,
                       const struct node *previous);

/* The blank node of a view that this thread has looked up and nobody has opened, or NULL. */
struct node *node_find_unopened_view(struct vfs *vfs, const struct node *parent, const char *leaf,
                                     pid_t thread);

void node_move(struct vfs *vfs, struct node *node, struct node *parent, struct leaf *leaf);

/* Notes that a thread's lookup gets the node, and describes it. Takes no reference. */
void node_note_lookup(struct node *node, pid_t thread, struct node_info *out_info);

/* Makes a version blank if no thread but this writer can be using it. */
void node_claim_for_writer(struct node *node, pid_t thread);

/*
 * Notes that a thread's open has ended. Until then the open is not among the node's readers, and
 * only its lookup keeps a writer from claiming the node under it.
 */
void node_note_opened(struct node *node, pid_t thread);

/* Turns a blank node into the shared node of a draft, and returns a new reference. */
struct node *node_become_draft(struct node *node, const struct entry *entry);

/* All versions of a name have one st_ino, or cp would find it "replaced while being copied". */
uint64_t node_number(const struct node *node);
uint64_t node_child_number(uint64_t parent_number, const char *leaf);

/* Adds the node's path below `top`, or below the root if that is NULL. */
void node_path(const struct node *node, const struct node *top, struct text *path);

/* Leaves `name_seconds` 0. */
void node_describe(struct node *node, struct node_info *out_info);

void nodes_deinit(struct vfs *vfs);

#endif
