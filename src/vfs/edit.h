/* A draft in use: who holds it, who sees it, and when it commits. */
#ifndef VFS_EDIT_H
#define VFS_EDIT_H

#include "vfs/draft.h"
#include "vfs/handle.h"
#include "vfs/site.h"

/* A process that has opened the draft for writing. */
struct author {
    pid_t process;
    bool closed; /* with success, on bytes that are not committed: it must read them back */
};

struct edit {
    pthread_mutex_t lock;
    struct draft draft;
    bool complained; /* the journal knows what is wrong with the present bytes */
    bool mapped;     /* some of the uncommitted bytes came through a mapping */
    /* The handle that alone has lengthened the draft since it had `extended_from` bytes. */
    const struct handle *extender;
    uint64_t extended_from;

    /* The rest needs vfs->lock. */
    LIST_ENTRY(edit) link;
    struct node *node; /* its entry has the draft's size and attributes */
    unsigned holds;    /* its handles, and one while it waits */
    unsigned writers;
    unsigned releases; /* announced, and not yet ended */
    struct author *authors;
    size_t author_count;
    size_t author_capacity;

    uint64_t serial; /* a later draft has a higher one */
    uint64_t over;   /* stamp_of_arrays() of its name when it began, or last committed */
    uint64_t stamp;  /* of the file that it continues; 0 if it replaces whatever is there */
    unsigned set;    /* the attributes that the next commit sets */
    bool dirty;      /* it has bytes to commit */
    bool unborn;     /* it made its name, and has committed nothing */
    bool communal;   /* a writer that did not truncate has it, so others join */
    bool readable;   /* some handle was, so the kernel may have its pages */
    bool refused;    /* some handle was */
    bool only_adds;  /* it appends to a name that had no array, and so may replace none */
    bool outdated;   /* an update, whose own process has saved over it */
    int64_t wait_ns; /* since when it has waited for its authors with no writer; else 0 */
};

/* 0 for a file that is missing or empty. */
static inline uint64_t stamp_of_arrays(const struct entry *entry)
{
    return entry && entry->array_count > 0 ? entry->stamp : 0;
}

/* What an open asks for. */
struct request {
    const struct caller *caller;
    struct node *parent;
    const char *leaf;
    int flags;
    /* For a name that is missing; NULL if it must exist. */
    const struct attributes *attributes;
};

/* Opens whatever a name means to the caller now. The handle is in no list. */
int open_name(struct vfs *vfs, const struct request *request, struct handle **out_handle);

/* Opens a new or an existing draft for writing, and fills in the handle's node and edit. */
int edit_open(struct vfs *vfs, const struct request *request, struct handle *handle);

/* The same for one draft. The handle's `writer` and `process` are set. */
int edit_attach_locked(struct edit *edit, struct handle *handle);

/* Lets go of a hold, and frees the edit with the last. */
void edit_drop(struct vfs *vfs, struct edit *edit);

/* Ends the waits of authors that are gone, or with `all` every wait. Returns whether any remain. */
bool edits_expire(struct vfs *vfs, bool all);

/* Lets a draft with no writer wait, in case its authors come back to it. */
void edit_wait_locked(struct edit *edit);

bool edit_is_live_locked(const struct edit *edit);

/* The latest draft that a thread sees in place of the file, which `exists` or not; or NULL. */
struct edit *edit_seen_locked(struct vfs *vfs, pid_t thread, const struct node *parent,
                              const char *leaf, bool exists);

/* After a commit by `process`, what that closed in earlier drafts of the name no longer counts. */
void edit_outdate_earlier_locked(struct vfs *vfs, const struct edit *edit, pid_t process);

/* Waits for the announced releases of a name; of all in `parent` if NULL; of all if that is NULL.
 */
void edits_await(struct vfs *vfs, const struct node *parent, const char *leaf);

/* Ends a handle's writing, which may commit. */
void edit_release(struct vfs *vfs, struct handle *handle);

int edit_truncate(struct vfs *vfs, struct handle *handle, uint64_t size);

#endif
