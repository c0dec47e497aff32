/* Commits: `struct change` applied to the tree, all or none. */
#ifndef ARENA_COMMIT_H
#define ARENA_COMMIT_H

#include "arena/draft.h"

/* A flag beside CHANGE_PARENTS and the others: the file that CHANGE_PUT makes is shared. */
#define CHANGE_SHARE (1u << 16)

int arena_commit(npyfs_provider *provider, struct change *changes, size_t count,
                 uint64_t *out_version);

/* The rest is for the files that apply the changes. */

/* Values on their way into a shared tensor's memory, which happens between two transactions. */
struct fill {
    npyfs_tensor *source;
    npyfs_tensor *target;
    /* The source's is 0 if it is a parcel of this commit. */
    uint64_t source_stamp, target_stamp;
    enum {
        FILL_UNWANTED,
        FILL_WANTED,
        FILL_DONE
    } state;
};

struct commit {
    struct change *changes;
    size_t count;
    struct parcel *parcels; /* of all the changes, in order */
    size_t parcel_count;
    struct fill *fills; /* by change; NULL until one is needed */
    /* Tensors that the transaction opened, to release after it. */
    npyfs_tensor **opened;
    size_t opened_count, opened_capacity;
    uint64_t freed; /* an estimate: bytes replaced or removed, less bytes added */
    uint64_t version;
};

/* These three make a commit: before its transaction, in each run of that, and after it. */
int commit_prepare(npyfs_arena *arena, struct commit *commit);
int commit_apply(struct writer *writer, struct commit *commit);
void commit_finish(struct commit *commit, bool committed);

/* One change, within a run of the commit's transaction. */
struct step {
    struct writer *writer;
    struct commit *commit;
    struct change *change;
    struct parcel *parcels;
};

int step_apply(const struct step *step);
int step_rename(const struct step *step, struct spot *source);

/* Follows a path; with CHANGE_PARENTS and `make`, makes the folders that it lacks. */
int step_locate(const struct step *step, const char *path, bool make, struct spot *out_spot);

/* Finds the change's own path, checks its stamp, and with `required` that it exists. */
int step_find(const struct step *step, bool required, struct spot *out_spot);

/* Stores a record with the change's attributes, as its result. */
int step_finish(const struct step *step, struct spot *spot, struct record record, const char *name);

int step_unlink(const struct step *step, struct spot *spot);

/* With CHANGE_PARENTS, removes the implied folders above the path that are now empty. */
int step_prune(const struct step *step);

/* -ENAMETOOLONG if that is too many folders. */
int require_depth(size_t depth);
int require_empty_folder(struct writer *writer, const struct record *folder);
/* -EBUSY for a shared tensor that a job holds. */
int require_unheld(struct writer *writer, const struct record *record, const char *path);

/*
 * Gives the shared tensor at `target` a new version, with the values of the file `source`, or of
 * the change's own tensor if that is NULL. Until they are in its memory, the run is a rehearsal.
 */
int step_fill(const struct step *step, const struct record *source, struct spot *target);

#endif
