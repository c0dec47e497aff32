/* The index of a store: every format fills one, and one provider serves them all. */
#ifndef INDEX_INDEX_H
#define INDEX_INDEX_H

#include "base/error.h"
#include "provider/provider.h"

#define INDEX_MAX_TENSORS 2000000
/* The most bytes of a store's own index: JSON header, pickle, directory or tensor table. */
#define INDEX_MAX_BYTES 100000000
/* The most folders that its names may imply. */
#define INDEX_MAX_FOLDERS (4 * INDEX_MAX_TENSORS)

/* Begins a warning that tells of no fault, such as one of a file that a folder's rules pass over.
 */
#define INDEX_NOTE "note: "

/* Whether a failure says nothing about the files. */
static inline bool is_lack_of_resources(int rc)
{
    return rc == -ENOMEM || rc == -EMFILE || rc == -ENFILE;
}

struct index;
struct parts;
struct watch_set;

/* An empty index. Of the options, which may be NULL, it keeps `warn` and its context. */
int index_new(const npyfs_options *options, struct index **out_index);

/*
 * Shows the index, once it is filled, as a provider that never changes. Borrowed: the two are one
 * object, so releasing the provider frees the index.
 */
npyfs_provider *index_provider(struct index *index);
struct index *index_of(npyfs_provider *provider);
void index_release(struct index *index);

/* Marks a filled index as the next version of `old`. */
void index_follow(struct index *index, const struct index *old);

/*
 * Some stores show more tensors than they did in the first release, or other names. An overlay
 * keeps its changes by name and knows its store by a fingerprint of all tensors, so a store can
 * still be read as it was then.
 */
enum edition {
    /* A name from the first release is not listed, but still opens. */
    EDITION_CURRENT,
    /* It does not. This is for overlays, where two names of one tensor could come to differ. */
    EDITION_STRICT,
    /* The first release's names, and beside them the tensors that it left out. */
    EDITION_FIRST_NAMES,
    /* Exactly what the first release showed. */
    EDITION_FIRST,
};

void index_set_edition(struct index *index, enum edition edition);

/* Whether to add what the first release left out of a source that it opened. */
bool index_allows_additions(const struct index *index);

/* To be asked on meeting tensors that the first release named otherwise: true for the new names. */
bool index_renames(struct index *index);

/* Whether it was asked that, and answered true. */
bool index_has_renamed(const struct index *index);

/* Takes the index that answers for the paths that `index` lacks. */
void index_set_aliases(struct index *index, struct index *first);

/* What it was read from. */
struct watch_set *index_watches(struct index *index);

struct index_item {
    /* Any bytes. */
    const char *name;
    size_t name_size;
    const struct layout *layout;
    /* Retained, and watched for being replaced. May be NULL if `open` is not. */
    struct input *input;
    uint64_t offset;
    /* Makes a new tensor where that is not simply the bytes at `offset`; `name` is NULL then. */
    int (*open)(const struct index_item *item, npyfs_tensor **out_tensor);
    /* Plain bytes for `open`. The index keeps a copy, aligned for any integer. */
    const void *extra;
    size_t extra_size;
    /* Only for `open`, which may retain it: the files of index_open_part(), or NULL. */
    struct parts *parts;
};

/*
 * Copies the item. Checks that dense bytes lie within their file (-EIO), and the limits on count
 * and depth. A name that is already there gives -EEXIST and changes nothing, so a format may go on.
 * Its messages name the tensor.
 */
int index_add(struct index *index, const struct index_item *item);

/*
 * The same under `name`, with a suffix such as "~1" where that is taken. `*clashes` is the latest
 * number that was used. It leaves the name as it was.
 */
int index_add_numbered(struct index *index, const struct index_item *item, struct text *name,
                       uint64_t *clashes);

/* Makes the tensor of an item, whether or not it is in an index. */
int index_item_open(const struct index_item *item, npyfs_tensor **out_tensor);

/* A count for formats, from 0: the work that they did on the store beyond its files' sizes. */
uint64_t *index_overdraft(struct index *index);

size_t index_count(const struct index *index);

/* Returns 1 if a tensor of that name has been added, else 0; or an error. */
int index_has(struct index *index, const char *name, size_t name_size);

/* Warns that a tensor is left out, and why. */
void index_skip(struct index *index, const char *name, size_t name_size, const char *format, ...)
    PRINTF_LIKE(4);

/* Warns of some other fault that the store opens in spite of. The message names the file. */
void index_warn(struct index *index, const char *format, ...) PRINTF_LIKE(2);

/* The same for what is no fault, and so does not fail `npyfs check`. */
void index_note(struct index *index, const char *format, ...) PRINTF_LIKE(2);

/* The JSON object for the store's metadata, borrowed, for the format to fill. */
struct json_t *index_metadata(struct index *index);

/* Also watches a file that holds no tensor, such as a list of shards. */
int index_watch(struct index *index, struct input *input);

/* Also watches a folder, or a path at which a file may appear. */
int index_watch_path(struct index *index, const char *path);

/* Opens and watches a file, or shares the one that is open. A path that fails is watched too. */
int index_open_file(struct index *index, const char *path, struct input **out_input);

/* Those files so far, borrowed; NULL before the first. */
const struct parts *index_parts(const struct index *index);

/* Whether a path has been opened or watched, also as a part. */
bool index_has_read(const struct index *index, const char *path);

/*
 * Puts a folder before the names that are added from now on; NULL for none. The caller keeps the
 * string. Returns the one before.
 */
const char *index_set_scope(struct index *index, const char *scope);

/*
 * Opens a shard or an external file, which another file names relative to its own folder. -EINVAL
 * if that name is absolute or leads out of the folder; if it is missing, says what to do.
 */
int index_open_sibling(struct index *index, const struct input *from, const char *relative,
                       struct input **out_input);

/*
 * The same for one of many files that hold chunks, which gets a number for parts_open(). Unless it
 * is missing it is not watched: the store changes when the file that names it does.
 */
int index_open_part(struct index *index, const struct input *from, const char *relative,
                    uint32_t *out_number, struct input **out_input);

#endif
