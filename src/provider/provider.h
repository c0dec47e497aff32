/*
 * The one interface that every source implements: a tree of folders and files, keyed by path (see
 * name.h). A file holds any number of arrays. It is a tensor if it holds one and its path ends in
 * ".npy"; with several, the library sees the tensors NAME/0, NAME/1 and so on.
 */
#ifndef PROVIDER_PROVIDER_H
#define PROVIDER_PROVIDER_H

#include "npy/header.h"
#include "tensor/tensor.h"

#include <npyfs/provider.h>

struct json_t;

/* How often an operation starts again because others committed first, before it gives up. */
#define PROVIDER_MAX_ATTEMPTS 1000

struct attributes {
    uint32_t mode; /* permission bits */
    uint32_t uid;
    uint32_t gid;
    int64_t atime_ns;
    int64_t mtime_ns;
    /* TAG_COMPUTED, or a value that an overlay stores for itself; else 0. */
    uint32_t tag;
};

/* Files with this tag were computed in the order of their stamps, and are listed in it by name. */
#define TAG_COMPUTED 2

/* Which members of a `struct attributes` are meant. */
enum {
    SET_MODE = 1 << 0,
    SET_UID = 1 << 1,
    SET_GID = 1 << 2,
    SET_ATIME = 1 << 3,
    SET_MTIME = 1 << 4,
    SET_TAG = 1 << 5,
};

struct entry {
    bool folder;
    bool shared;
    /*
     * A job offers this file. Its stamp and sizes are provisional: opening it waits for the job,
     * and gives content that is `served` instead, with a stamp and perhaps a shape of its own.
     */
    bool offered;
    bool served;
    /* Nothing can change it but a store being replaced, so it may be cached for a moment. */
    bool read_only;
    struct attributes attributes;
    int64_t ctime_ns;
    /* The commit that last changed the content at this path. A store's first content is 1. */
    uint64_t version;
    /*
     * Identifies a file's bytes. It is never 0, outlasts a rename and a change of attributes, and
     * is never given to other bytes at that path. A shared tensor's lasts as long as its memory.
     */
    uint64_t stamp;
    uint64_t array_count;
    uint64_t size[NPY_VIEW_COUNT]; /* as NPY: all headers and data */
};

/* One whole version of a file. It outlives its provider; holding it costs the same at any size. */
struct content {
    const struct content_ops *ops;
    struct refs refs;
    struct entry entry;
};

struct content_ops {
    /* Gives one of the arrays, which outlives the content. */
    int (*array)(struct content *content, uint64_t index, npyfs_tensor **out_tensor);
    /* Which array covers a byte of the file, and where its header starts. NULL with one array. */
    int (*locate)(struct content *content, enum npy_view view, uint64_t offset, uint64_t *out_index,
                  uint64_t *out_start);
    void (*destroy)(struct content *content);
};

/* Content of the one array `tensor`, which it retains; of none if that is NULL. */
int content_new(const struct entry *entry, npyfs_tensor *tensor, struct content **out_content);
/* Sets the count and sizes in `entry` to those of a file that holds `tensor` alone. */
void entry_measure(struct entry *entry, const npyfs_tensor *tensor);
/* A tensor that has a type and a shape, but whose values are -ENODATA. */
int outline_new(const struct layout *layout, npyfs_tensor **out_tensor);
bool is_outline(const npyfs_tensor *tensor);
struct content *content_retain(struct content *content);
void content_release(struct content *content);

/* Each fails as its system call does on tmpfs: -ENOENT, -EEXIST, -ENOTDIR, -EISDIR, -ENOTEMPTY. */
enum change_kind {
    /*
     * Makes or replaces a file of `tensor_count` arrays, keeping the mode and owner of the one
     * that it replaces. Over a shared tensor it fills that memory, if convert_check() agrees.
     */
    CHANGE_PUT,
    /* Adds arrays behind a file's own, at the cost of the new ones alone. */
    CHANGE_APPEND,
    /* Gives a new version to a shared tensor whose memory was written in place. */
    CHANGE_TOUCH,
    CHANGE_SET_ATTRIBUTES,
    CHANGE_MAKE_FOLDER,
    /* -EBUSY for a shared tensor that a job holds. */
    CHANGE_REMOVE_FILE,
    CHANGE_REMOVE_FOLDER,
    /*
     * Moves a file or a whole folder to `target`. Onto a shared tensor it fills that memory and
     * removes `path`. Onto a tensor, a file with no array is -EINVAL.
     */
    CHANGE_RENAME,
    /* Changes the metadata of the arena that takes changes at `path`. */
    CHANGE_METADATA,
};

enum {
    /* Makes missing parents. A removal also takes those so made that it leaves empty. */
    CHANGE_PARENTS = 1 << 0,
    /* -EEXIST rather than replace anything. */
    CHANGE_EXCLUSIVE = 1 << 1,
    /* Removing what is missing, or making a folder that exists, is no error. */
    CHANGE_LENIENT = 1 << 2,
    /* A rename swaps two existing entries. */
    CHANGE_EXCHANGE = 1 << 3,
    /* On a commit's first change: -ETIMEDOUT after a few milliseconds behind another writer. */
    CHANGE_IMPATIENT = 1 << 4,
};

struct change {
    enum change_kind kind;
    unsigned flags;
    const char *path;
    const char *target;
    /* The tensor's name, where name_to_path() had to cut it; else NULL. */
    const char *name;
    /* Unless 0: -ESTALE if the file at `path` is missing or has another stamp. */
    uint64_t expected_stamp;
    /*
     * For CHANGE_PUT, if only a slice is new: its index, as in "[42]", and its values. A job gets
     * just these, so over an offer the tensor may be the outline that peek() gave.
     */
    const char *index;
    npyfs_tensor *part;
    /*
     * Borrowed. A draft from the provider's allocate() is adopted with no copy, once: after the
     * commit it is readable but loses NPYFS_TENSOR_WRITABLE. Any other tensor is copied, before
     * any lock is taken.
     */
    npyfs_tensor *const *tensors;
    size_t tensor_count;
    /* SET_ bits. Defaults: the process's owner, 0644 or 0755, and now. */
    unsigned set;
    struct attributes attributes;
    /* For CHANGE_METADATA, a borrowed JSON object: each key has [its value], or [] to remove it. */
    struct json_t *metadata;
    /* On success, the file or folder that the change left, if any. */
    struct entry result;
};

struct usage {
    uint64_t used;
    uint64_t capacity;
    uint64_t available; /* also bounded by the filesystem underneath */
    uint64_t files;
};

/* Sees one entry of a listing. `name` is for name_restore(). Any result but 0 ends the listing. */
typedef int entry_fn(void *context, const char *path, const char *name, const struct entry *entry);

/* The same with a layout, which lasts for the call. It is NULL unless the file has one array. */
typedef int layout_fn(void *context, const char *path, const char *name, const struct entry *entry,
                      const struct layout *layout);

/* What a source may have beside its tensors. Each shows as a provider of its own, for reading. */
enum aspect {
    /* A model's other files, such as config.json, as vectors of bytes under their file names. */
    ASPECT_COMPANIONS,
    /* The stores that lie under an overlay, and the same stores with the overlay's changes. */
    ASPECT_UNEDITED,
    ASPECT_EDITED,
    /* A store as the first release listed it, where that had other names. They still open. */
    ASPECT_FORMER_NAMES,
};

/* All are thread-safe. A read-only provider leaves those that write NULL. */
struct provider_ops {
    /* -ENOENT, also where a parent is no folder. The root always exists. */
    int (*stat)(npyfs_provider *provider, const char *path, struct entry *out_entry);
    /* -EISDIR for a folder. It waits for the job that offers the file, if any; see waiter.h. */
    int (*open)(npyfs_provider *provider, const char *path, struct content **out_content);
    /*
     * Visits a folder's children, or with `deep` all below it, as of one commit. A store keeps its
     * file's order. `visit` runs with no lock held, and may call the provider.
     */
    int (*list)(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                void *context);
    /*
     * Visits the file at `path`, or all below that folder, with their layouts. It asks no job.
     * NULL where listing and opening each file does as well.
     */
    int (*describe)(npyfs_provider *provider, const char *path, layout_fn *visit, void *context);
    /* See npyfs_provider_freeze(). NULL for a provider that never changes. */
    int (*freeze)(npyfs_provider *provider, npyfs_provider **out_frozen);
    /*
     * A freeze that asks jobs, all at once, only for the files at or below `paths`. With none it
     * never waits. The other offers are still listed, and open as outlines; freezing the result
     * again asks for more of them, and keeps the stored tensors as they are. An offer that its job
     * has no value for is left out, with a warning. NULL for a provider that has no offers.
     */
    int (*freeze_part)(npyfs_provider *provider, const char *const *paths, size_t count,
                       npyfs_provider **out_frozen);
    /*
     * Sleeps until the offer at `path` is past `version`, and gives the new one. -ENOENT once it is
     * not offered; -ETIMEDOUT at `deadline`, on CLOCK_MONOTONIC. NULL likewise.
     */
    int (*await_step)(npyfs_provider *provider, const char *path, uint64_t version,
                      int64_t deadline, uint64_t *out_version);
    /* A new reference to a JSON object, not to be changed. Callers get an empty one for none. */
    int (*metadata)(npyfs_provider *provider, struct json_t **out_object);
    int (*usage)(npyfs_provider *provider, struct usage *out_usage);
    /* The same without first freeing what nobody uses, and so with no lock. NULL if it is alike. */
    int (*usage_as_is)(npyfs_provider *provider, struct usage *out_usage);
    /* Tells `report` of each fault, and returns how many there were. NULL if loading checks all. */
    int (*check)(npyfs_provider *provider, npyfs_visit_fn *report, void *context);
    int (*notify)(npyfs_provider *provider, npyfs_event event);
    /* Gives NULL, with no error, for an aspect that the source lacks. */
    int (*aspect)(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect);

    /* Whether `path` can be changed: 0, -EROFS, or -EBUSY for a job's offer. NULL where all can, or
     * none. */
    int (*writable)(npyfs_provider *provider, const char *path);
    /* A draft for a file at `path`: writable, dense, uninitialized, its space reserved. */
    int (*allocate)(npyfs_provider *provider, const char *path, const struct layout *layout,
                    npyfs_tensor **out_draft);
    /* A nameless file where the tensors live, for bytes that are no array yet. Returns its fd. */
    int (*scratch)(npyfs_provider *provider);
    /* Makes the changes in order, all or none, as one commit. */
    int (*commit)(npyfs_provider *provider, struct change *changes, size_t count,
                  uint64_t *out_version);

    /* NULL for a provider with no snapshots. An open snapshot outlives being dropped. */
    int (*snapshot_make)(npyfs_provider *provider, const char *name);
    /*
     * Only arenas have this. The snapshot also holds the files of `puts`, in place of any at their
     * paths, while the present tree stays as it is. It asks no job.
     */
    int (*snapshot_with)(npyfs_provider *provider, const char *name, struct change *puts,
                         size_t count);
    int (*snapshot_drop)(npyfs_provider *provider, const char *name);
    int (*snapshot_open)(npyfs_provider *provider, const char *name, npyfs_provider **out_frozen);
    /*
     * Visits the snapshot `name`, or all if that is NULL, as folders. Their stamps are never
     * reused, so they tell a snapshot from an earlier one of its name.
     */
    int (*snapshot_list)(npyfs_provider *provider, const char *name, entry_fn *visit,
                         void *context);

    void (*destroy)(npyfs_provider *provider);
};

/* Embedded in each kind of provider. */
struct npyfs_provider {
    const struct provider_ops *ops;
    struct refs refs;
};

static inline void provider_init(npyfs_provider *provider, const struct provider_ops *ops)
{
    provider->ops = ops;
    refs_init(&provider->refs);
}

/* These call the operation of their name, or do what its absence means (-EROFS for a change). */
int provider_stat(npyfs_provider *provider, const char *path, struct entry *out_entry);
int provider_open(npyfs_provider *provider, const char *path, struct content **out_content);
int provider_list(npyfs_provider *provider, const char *folder, bool deep, entry_fn *visit,
                  void *context);
int provider_describe(npyfs_provider *provider, const char *path, layout_fn *visit, void *context);
int provider_freeze_part(npyfs_provider *provider, const char *const *paths, size_t count,
                         npyfs_provider **out_frozen);
int provider_await_step(npyfs_provider *provider, const char *path, uint64_t version,
                        int64_t deadline, uint64_t *out_version);
int provider_metadata(npyfs_provider *provider, struct json_t **out_object);
int provider_usage(npyfs_provider *provider, struct usage *out_usage);
int provider_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context);
int provider_aspect(npyfs_provider *provider, enum aspect aspect, npyfs_provider **out_aspect);
int provider_writable(npyfs_provider *provider, const char *path);
int provider_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                      npyfs_tensor **out_draft);
int provider_scratch(npyfs_provider *provider);
/* `out_version` may be NULL here. */
int provider_commit(npyfs_provider *provider, struct change *changes, size_t count,
                    uint64_t *out_version);
int provider_snapshot_make(npyfs_provider *provider, const char *name);
int provider_snapshot_drop(npyfs_provider *provider, const char *name);
int provider_snapshot_open(npyfs_provider *provider, const char *name, npyfs_provider **out_frozen);
int provider_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                           void *context);

/* provider_open() that never waits: an offered file opens as an outline. */
int provider_peek(npyfs_provider *provider, const char *path, struct content **out_content);

/* Where a tensor of some name is, or would be put. */
struct place {
    char *path;     /* for free() */
    bool cut;       /* the name has to be kept beside the path */
    bool exists;    /* if so, `entry` is its file */
    uint64_t index; /* which of that file's arrays */
    struct entry entry;
};

/*
 * Finds a name: at its own path; else at its unescaped path, where the mount may have put it; else
 * as NAME/INDEX in a file of several arrays (or NAME.npy/INDEX, which is how an array is listed
 * when a tensor has taken its name). A name that is missing is no error. An empty file is no
 * tensor, and neither is a file of several arrays as a whole.
 */
int provider_find(npyfs_provider *provider, const char *name, struct place *out_place);

/* The same for a put: it asks nothing, and leaves `exists` unset, if only one path is possible. */
int provider_find_target(npyfs_provider *provider, const char *name, struct place *out_place);

/* Finds and opens a name, in one call to the provider as a rule. `out_entry` is its file's. */
int provider_load(npyfs_provider *provider, const char *name, struct entry *out_entry,
                  npyfs_tensor **out_tensor);

/* provider_freeze_part() for the files of these tensors. Names that are missing are no error. */
int provider_freeze_names(npyfs_provider *provider, const char *const *names, size_t count,
                          npyfs_provider **out_frozen);

/* Returns 1 if the tensor is listed in the order of its computation, among others that are. */
int provider_is_computed(npyfs_provider *provider, const char *name);

/* Copies a public struct of any version, of at least `least` bytes. Unknown members must be 0. */
int struct_read(const void *given, size_t given_size, size_t least, void *out, size_t size);

/* Checks the caller's options, which may be NULL or of another version, and fills in all. */
int options_read(const npyfs_options *given, npyfs_options *out_options);

#endif
