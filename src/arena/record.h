/*
 * The tree. Its present state is the table `entries`, keyed by folder number and leaf, so a folder
 * moves as one row. A row that changes while a snapshot sees it is first copied to `history`.
 */
#ifndef ARENA_RECORD_H
#define ARENA_RECORD_H

#include "arena/writer.h"

/* Part of the format, and spelled as numbers in SQL. */
enum record_kind {
    RECORD_FILE = 0,
    RECORD_SHARED = 1,
    RECORD_FOLDER = 2,
    RECORD_IMPLIED_FOLDER = 3, /* made as a parent, and removed with its last child */
};

/* RECORD_COLUMNS, in order. */
struct record {
    uint64_t birth; /* the commit that wrote this row */
    uint64_t kind;
    uint64_t id;      /* a folder's number; a file's object, or 0 if it is empty */
    uint64_t version; /* the commit that brought this content, or folder, to this key */
    uint64_t stamp;
    uint64_t arrays; /* how many of its object's arrays; appending adds more behind them */
    uint64_t size[NPY_VIEW_COUNT];
    uint64_t mode, uid, gid, tag;
    uint64_t atime, mtime, ctime;
};

struct record_key {
    uint64_t parent;
    const char *leaf; /* borrowed */
    size_t leaf_size;
};

/* Where a path leads. */
struct spot {
    struct record_key key;
    struct record_key parent_key;
    size_t depth; /* the number of parts */
    /* The newest version of the folders above: moving one gives all below it a new version. */
    uint64_t moved;
    bool exists;
    struct record record;
};

/* One state of the tree, within a transaction. */
struct lens {
    struct catalog *catalog;
    const struct snapshot *snapshot;
};

static inline struct lens lens_of(const struct writer *writer)
{
    return (struct lens){writer->catalog, &writer->arena->present.snapshot};
}

static inline bool record_is_folder(const struct record *record)
{
    return record->kind >= RECORD_FOLDER;
}

/* -EIO for a row that cannot be right. */
int record_check(const struct record *record);

/* Checks a row. In a snapshot, it makes a shared tensor into the plain file that is its copy. */
int record_as_seen(struct lens lens, struct record *record);

/* Returns 1 with the record as it is seen, or 0. */
int record_find(struct lens lens, struct record_key key, struct record *out_record);

/* The name that is kept beside a record which exists, or NULL; for free(). */
int record_name(struct lens lens, struct record_key key, char **out_name);

/* Follows the first `size` bytes of a path. The last part need not exist; the others must. */
int record_locate(struct lens lens, const char *path, size_t size, struct spot *out_spot);

/* The same for a whole path that must exist. Every way of being missing is -ENOENT. */
int record_lookup(struct lens lens, const char *path, struct spot *out_spot);

struct entry record_entry(const struct view *view, const struct record *record, uint64_t moved);

/*
 * Makes `record` the spot's, or with NULL removes what is there, and keeps references, history and
 * the parent's times right. A NULL `name` leaves the one that is kept.
 */
int record_store(struct writer *writer, struct spot *spot, const struct record *record,
                 const char *name);

/* Moves a folder's times, as when its entries change. */
int record_touch_parent(struct writer *writer, const struct spot *spot);

/* The rows that a transaction has replaced, the latest first. Starts as {0}. */
struct undo {
    struct undo_step *last;
};

/*
 * Puts back, as a further version, all that was replaced since `writer->undo` was set. The snapshot
 * of the version before keeps the rows that now leave.
 */
int record_undo(struct writer *writer);
void undo_clear(struct undo *undo);

/* A modification time that differs from the last. */
static inline uint64_t record_next_mtime(const struct writer *writer, uint64_t last)
{
    return (uint64_t)writer->now + ((uint64_t)writer->now == last);
}

#endif
