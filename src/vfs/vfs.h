/*
 * A provider as a filesystem of NPY files, with the semantics of npyfs(7). The calls mirror the
 * kernel's requests but use no FUSE type. Any thread may make any of them; each returns 0 or a
 * negative errno value unless it says otherwise.
 */
#ifndef VFS_VFS_H
#define VFS_VFS_H

#include "source/recipe.h"
#include "vfs/journal.h"
#include "vfs/scratch.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

struct vfs;

/*
 * What the kernel takes for an inode. A name has one for each version and each draft, so that no
 * writer can change the size or the cached pages of a file that someone reads.
 */
struct node;

struct handle;
struct listing;

/* Starts as {0}: views open, and none is listed. */
struct view_options {
    bool off;
    unsigned listed; /* a bit for each kind */
};

/* Lists the kinds in a text such as "png:csv" as well. -EINVAL for an unknown one. */
int view_options_list(struct view_options *options, const char *endings);

/* What these point to must outlive the vfs. */
struct vfs_config {
    npyfs_provider *provider;
    const struct recipe *recipe; /* NULL if the library could not open the same */
    struct journal *journal;
    bool raw;
    struct view_options views;
};

struct caller {
    pid_t thread; /* 0 for one in a PID namespace that we cannot see */
    uid_t uid;
    gid_t gid;
};

struct node_info {
    struct node *node;
    struct stat status;
    /* How long the kernel may trust that the name means this node, and its status. */
    double name_seconds;
    double status_seconds;
};

int vfs_new(const struct vfs_config *config, struct vfs **out_vfs);

/* With `closed`, the remaining handles are released as usual. Without, their drafts are lost. */
void vfs_free(struct vfs *vfs, bool closed);

/* Drops what waited in vain for a process. If it returns true, call it again in about a second. */
bool vfs_tidy(struct vfs *vfs);

int vfs_statfs(struct vfs *vfs, struct statvfs *out_status);

/* Names. Each node given in a `struct node_info` has one more reference, for vfs_forget(). */

struct node *vfs_root(struct vfs *vfs);
int vfs_lookup(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               struct node_info *out_info);
void vfs_forget(struct vfs *vfs, struct node *node, uint64_t count);

int vfs_mkdir(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
              mode_t mode, struct node_info *out_info);
int vfs_rmdir(struct vfs *vfs, struct node *parent, const char *leaf);
int vfs_unlink(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf);

/* `flags` are renameat2()'s. */
int vfs_rename(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               struct node *new_parent, const char *new_leaf, unsigned flags);

/* Attributes. These take no reference. */

void vfs_getattr(struct vfs *vfs, struct node *node, struct node_info *out_info);

/* Whether the node is an open view whose size is unknown, and so shows as 0. */
bool vfs_size_is_unknown(struct vfs *vfs, const struct node *node);

/* `set` has SET_ bits. */
int vfs_setattr(struct vfs *vfs, struct node *node, unsigned set, const struct attributes *values);

/* `handle` is NULL for truncate(2). */
int vfs_truncate(struct vfs *vfs, const struct caller *caller, struct node *node,
                 struct handle *handle, uint64_t size);

/* These add the value, or the names with a NUL after each, to `out`. */
int vfs_getxattr(struct vfs *vfs, struct node *node, const char *name, struct text *out);
int vfs_listxattr(struct vfs *vfs, struct node *node, struct text *out);

/* The answer to setting or removing an extended attribute. */
int vfs_changexattr(const char *name);

/* Folders. */

/* Returns false if the entry did not fit. With no `info->node`, only type and number are given. */
typedef bool listing_fn(void *context, const char *leaf, const struct node_info *info,
                        uint64_t next_position);

int vfs_opendir(struct vfs *vfs, struct listing **out_listing);

/* With `plus`, entries come with nodes where that saves a lookup. One thread at a time. */
int vfs_readdir(struct vfs *vfs, const struct caller *caller, struct node *folder,
                struct listing *listing, uint64_t position, bool plus, listing_fn *add,
                void *context);
void vfs_closedir(struct vfs *vfs, struct listing *listing);

/* Files. */

enum caching {
    CACHE_KEEP,   /* the bytes never change, and are worth keeping in the page cache */
    CACHE_AVOID,  /* they never change, but may well be read only once */
    CACHE_UNSAFE, /* they change */
    CACHE_NEVER,  /* they change, and nobody needs to map them */
};

struct opened {
    struct handle *handle;
    enum caching caching;
    bool writes;
    uint64_t size;
    /* The whole file is best put in the page cache before anyone asks. */
    bool preload;
    /* The open has changed the node's status, so the kernel must forget what it was told. */
    bool status_changed;
    bool grew; /* It is larger than the kernel was told. */
};

/*
 * -ESTALE means that this is the wrong node for these flags. The kernel then looks the name up
 * again and repeats the open, once, and that thread gets the right node.
 */
int vfs_open(struct vfs *vfs, const struct caller *caller, struct node *node, int flags,
             struct opened *out_opened);
int vfs_create(struct vfs *vfs, const struct caller *caller, struct node *parent, const char *leaf,
               int flags, mode_t mode, struct node_info *out_info, struct opened *out_opened);

typedef void deliver_fn(void *context, const struct iovec *parts, int count);

/* Calls `deliver` unless it fails. */
int vfs_read(struct vfs *vfs, struct handle *handle, uint64_t offset, size_t size,
             struct scratch *scratch, deliver_fn *deliver, void *context);

/* Notes that the kernel is about to read so many bytes into its page cache. */
void vfs_note_page_read(struct handle *handle, size_t size);

/* Copies the whole file, for an open that asked for `preload`. */
int vfs_preload(struct handle *handle, void *buffer);

enum write_mode {
    WRITE_AT,
    WRITE_APPEND, /* at the draft's end, which the kernel may not know */
    WRITE_MAPPED, /* whole pages of a mapping, through whichever handle the kernel picked */
};

int vfs_write(struct vfs *vfs, struct handle *handle, enum write_mode mode, uint64_t offset,
              const void *bytes, size_t size);

/* Tells whose write comes next. Text is dropped if a signal ends the process that wrote last. */
void vfs_note_writer(const struct caller *caller, struct handle *handle);

/* fallocate(2) up to `end`, with its `mode`. */
int vfs_reserve(struct vfs *vfs, struct handle *handle, int mode, uint64_t end);

int vfs_flush(struct vfs *vfs, const struct caller *caller, struct handle *handle);
int vfs_fsync(struct vfs *vfs, struct handle *handle);

/*
 * close(2) does not wait for the release, which may commit. So announce it before taking any later
 * request: those that could tell the difference then wait for it. Announcing never blocks.
 */
void vfs_announce_release(struct vfs *vfs, struct handle *handle);
void vfs_release(struct vfs *vfs, struct handle *handle);

#endif
