/* Feeding: bytes that are written to a view become the tensor, or a part of it, in one commit. */
#ifndef VIEW_FEED_H
#define VIEW_FEED_H

#include "view/view.h"

struct feed {
    npyfs_provider *provider;
    /* Of the tensor's own file, and the name to keep beside that where it had to be cut. */
    char *path;
    const char *name;
    /* One that can parse, and the part to change; NULL for the whole tensor. */
    const struct view_kind *kind;
    const char *index;
    enum npy_view form;
    /* The mode and owner of a tensor that is new; NULL for the defaults. */
    const struct attributes *attributes;
    /* Set when the commit makes the tensor. It is then made anew if the same feed commits again. */
    bool created;
    /* Unless 0, the only version that a feed with no index may replace. Each commit renews it. */
    uint64_t stamp;
};

/* A failure changes nothing. -EINVAL says what is wrong with the bytes. */
int feed_commit(struct feed *feed, const void *bytes, size_t size);

/*
 * For the first lines of text: fails as feed_commit() would if no further lines could make them fit
 * the tensor that exists. A shell ignores a failure to close, but not one to write.
 */
int feed_check_lines(const struct feed *feed, const void *bytes, size_t size);

#endif
