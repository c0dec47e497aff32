/*
 * What a kind of view provides. A new kind is one file that defines a `struct view_kind` or a
 * `struct folder_view_kind`, a declaration at the end of this header, and a row in kinds.c.
 */
#ifndef VIEW_KIND_H
#define VIEW_KIND_H

#include "provider/provider.h"

#include <sys/types.h>
#include <sys/uio.h>

#define VIEW_SIZE_UNKNOWN UINT64_MAX

struct view;

/* Any thread may call these, and several at once. */
struct view_ops {
    /*
     * Copies up to `size` bytes, and returns how many; fewer only at the end. Where the view's size
     * is known, the range is never empty and lies within it.
     */
    ssize_t (*read)(struct view *view, uint64_t offset, void *buffer, size_t size);
    /*
     * Optional, for a view of known size. Returns how many of the `size` bytes from `offset` on are
     * alike, in lying side by side in memory or in needing `read`; at least 1. `out_memory` is that
     * memory, which must be safe to touch while the view lives, or else NULL.
     */
    size_t (*locate)(struct view *view, uint64_t offset, size_t size, const void **out_memory);
    /* Frees the struct that embeds the view, and whatever that holds. */
    void (*destroy)(struct view *view);
};

/* An open view: one version, which outlives its provider. Each kind embeds it. */
struct view {
    const struct view_ops *ops;
    struct refs refs;
    uint64_t size; /* or VIEW_SIZE_UNKNOWN; it never changes */
    /* What its reader should be told, in lines that each end in a newline; or NULL. The kind's own.
     */
    const char *notice;
};

static inline void view_init(struct view *view, const struct view_ops *ops, uint64_t size)
{
    view->ops = ops;
    view->size = size;
    view->notice = NULL;
    refs_init(&view->refs);
}

/* A view of bytes that were made at once. It takes them from `bytes`, also when it fails. */
int view_of_bytes(struct text *bytes, struct view **out_view);

/* A view of a header, which may be empty, and then a tensor's dense bytes. It copies the header. */
int view_of_dense(const struct text *header, npyfs_tensor *body, struct view **out_view);

struct view_subject {
    /* In its stored type. A slice has been applied already. */
    npyfs_tensor *tensor;
    /* The tensor's name, followed by the index if there is one. */
    const char *name;
    /* NPY_RAW below .raw. */
    enum npy_view form;
};

/* A view of one tensor, named like its file but with another ending. */
struct view_kind {
    const char *ending; /* without the dot */
    int (*open)(const struct view_subject *subject, struct view **out_view);
    /* The view's exact size. NULL for a kind that would have to render to know it. */
    uint64_t (*measure)(const struct layout *layout, enum npy_view form);
    /*
     * NULL for a kind that cannot be written. Makes a tensor of all that was written, which may
     * borrow those bytes. `like` is what the view shows now; NULL if the tensor does not exist.
     */
    int (*parse)(const void *bytes, size_t size, const struct layout *like, enum npy_view form,
                 npyfs_tensor **out_tensor);
};

/*
 * Read-only views of a folder. Every lookup of a missing path asks each of these kinds, so they
 * must be quick to answer -ENOENT for a name that is not theirs. `path` ends in the view's name.
 */
struct folder_view_kind {
    /*
     * Sets `size[form]` of a zeroed entry, exactly; or `folder`, for an unlisted folder that holds
     * only more such views. Owner and times are the nearest real folder's. It must not ask a job.
     */
    int (*stat)(npyfs_provider *provider, const char *path, enum npy_view form,
                struct entry *entry);
    /* -ENOENT likewise. After a commit, the view may have another size than `stat` gave. */
    int (*open)(npyfs_provider *provider, const char *path, enum npy_view form,
                struct view **out_view);
};

/* The tables in kinds.c. Each ends in NULL. */
extern const struct view_kind *const view_kinds[];
extern const struct folder_view_kind *const folder_view_kinds[];

extern const struct view_kind view_bin;
extern const struct view_kind view_csv;
extern const struct view_kind view_json;
extern const struct view_kind view_npy;
extern const struct view_kind view_png;
extern const struct view_kind view_txt;
extern const struct folder_view_kind view_companion;
extern const struct folder_view_kind view_model;

#endif
