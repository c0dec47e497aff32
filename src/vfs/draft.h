/*
 * The bytes of a file that is being written. Any sequence of writes and truncations gives what it
 * would on tmpfs, and the usual one costs a single copy: a header reserves its array in the arena,
 * the data lands there, and the commit adopts it.
 *
 *     | base: untouched arrays of the old version | pieces: a header and an array each | spill |
 *
 * Pieces are only storage. Headers can be rewritten, so draft_check() reads them all again.
 * One thread at a time.
 */
#ifndef VFS_DRAFT_H
#define VFS_DRAFT_H

#include "vfs/ranges.h"
#include "vfs/reader.h"
#include "vfs/spill.h"

struct piece {
    uint64_t start;
    struct text header;
    npyfs_tensor *tensor;
    /* For a tensor that is shown widened: the same values in the type that is committed. */
    npyfs_tensor *narrow;
    bool own; /* If not, the tensor is committed, and is copied before the first write. */
};

struct draft {
    npyfs_provider *provider;
    char *path; /* as it was at the open: it tells the provider where to allocate */
    enum npy_view view;
    uint64_t size;
    struct ranges present; /* all else is a gap, and reads as zeros */

    struct reader base;
    uint64_t base_count;
    uint64_t base_size;

    struct piece *pieces;
    size_t piece_count;
    size_t piece_capacity;

    struct spill spill; /* starts where the pieces end */
    bool no_header;     /* the spill does not begin with one */

    /* The size of the committed file that the draft still begins with, whole; else 0. */
    uint64_t saved_size;
    /* So many bytes at its start are known to be whole arrays. */
    uint64_t checked_size;

    /* The shared tensor that has the name, if any. */
    npyfs_tensor *shared;
    /* Whether the draft is a partial update of it, and the bytes that it has yet to store there. */
    bool patching;
    struct ranges patch;
};

/*
 * `current` is what the name holds, or NULL. With `keep`, the draft starts as that content. After a
 * failure it still needs draft_deinit().
 */
int draft_init(struct draft *draft, npyfs_provider *provider, const char *path, enum npy_view view,
               struct content *current, bool keep);
void draft_deinit(struct draft *draft);

/* Any range within `size`. */
int draft_read(struct draft *draft, uint64_t offset, void *buffer, size_t size);

/*
 * Refuses a header as soon as it can be judged. `mapped` bytes are whole pages of a mapping, and
 * never lengthen the draft.
 */
int draft_write(struct draft *draft, uint64_t offset, const void *bytes, size_t size, bool mapped);
int draft_truncate(struct draft *draft, uint64_t size);

bool draft_has_gaps(const struct draft *draft);

/* Whether it holds one header and none of that array's data. */
bool draft_is_bare_header(const struct draft *draft);

/* Whether its last byte ends a piece. That is quicker to tell than draft_check(). */
static inline bool draft_ends_with_piece(const struct draft *draft)
{
    return draft->size == draft->spill.start;
}

/* -EINVAL, saying why, unless it holds complete arrays and nothing else. */
int draft_check(struct draft *draft);

/* Makes the pieces of a checked draft its arrays, with the gaps filled. It may copy. */
int draft_settle(struct draft *draft);

/* Moves the arrays of `other`, which has no base, to the end. Both drafts were checked. */
int draft_append(struct draft *draft, struct draft *other);

/*
 * Commits a settled draft. `change` brings the path and the attributes, and takes the result. Its
 * `expected_stamp` is that of the draft's last commit or base; if the file has another by now, the
 * draft replaces it where `overwrite` is set, and is -ESTALE otherwise.
 */
int draft_commit(struct draft *draft, struct change *change, bool overwrite);

#endif
