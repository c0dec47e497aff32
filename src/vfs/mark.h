/*
 * Marks on the threads that are about to repeat an open.
 *
 * The kernel looks a name up and then opens the node that it got. Which node is right depends on
 * the flags, which a lookup does not carry. So an open that arrives at the wrong node marks its
 * thread with its flags and answers ESTALE, and the kernel repeats the lookup and the open, once.
 * That second open must not fail, so a marked thread's lookup prepares for it:
 *
 *   - A save gets a private node, which its open turns into a new draft.
 *   - A reader, or a writer that joins others, needs a node that is shared. The lookup opens the
 *     name and parks the handle in the mark, so that no commit can take the node away. If the
 *     name cannot be opened just then, the thread gets a private node too.
 *
 * If the kernel's retry fails on the way to the file, no second open arrives, and the mark stays
 * until the thread's next open or until it expires. That does no harm, because every lookup
 * prepares afresh for the name that it is asked about.
 */
#ifndef VFS_MARK_H
#define VFS_MARK_H

#include "vfs/handle.h"

struct mark {
    LIST_ENTRY(mark) link;
    pid_t thread;
    int flags;
    int64_t made_ns;
    struct node *asked;    /* the node of the first open */
    bool looked_up;        /* If not, the open came through a link such as /dev/stdout. */
    struct handle *parked; /* may be NULL */
};

/* Fails only without memory. */
int mark_set(struct vfs *vfs, pid_t thread, struct node *asked, int flags);

/* Notes a lookup. Returns whether the thread is marked, and if so with which flags. */
bool mark_note_lookup(struct vfs *vfs, pid_t thread, const struct node *parent, const char *leaf,
                      int *out_flags);

/* Takes over a handle, in place of the one that the thread's mark held. */
void mark_park(struct vfs *vfs, pid_t thread, struct handle *handle);

/* Removes a thread's mark as it opens `node` with `flags`. NULL if it has none. */
struct mark *mark_take(struct vfs *vfs, pid_t thread, const struct node *node, int flags);

/* Frees a mark that was taken, and abandons its handle. Accepts NULL. */
void mark_free(struct vfs *vfs, struct mark *mark);

/* Frees those made before `before_ns`, or whose thread is gone. Returns whether any remain. */
bool marks_expire(struct vfs *vfs, int64_t before_ns);

#endif
