/*
 * Views: files that are made as they are read, such as "w.csv[:8]" beside the tensor "w.npy", or
 * "model.safetensors" in a folder. See npyfs-views(7). To add a kind, see kind.h.
 */
#ifndef VIEW_VIEW_H
#define VIEW_VIEW_H

#include "view/kind.h"

/* The kind of view of a tensor whose ending is `ending`, such as "csv"; NULL if there is none. */
const struct view_kind *view_kind_named(const char *ending);

/* A file name such as "w.csv[:8]", in parts. */
struct view_name {
    const struct view_kind *kind;
    size_t stem_size;  /* of "w", with whatever folders come before it */
    const char *index; /* "[:8]", or NULL */
};

/* Whether `path` is spelled as a view of a tensor. A plain "w.npy" is not: it is the tensor. */
bool view_name_parse(const char *path, struct view_name *out_name);

/* The path of the tensor's own file, for free(). */
int view_name_tensor_path(const char *path, const struct view_name *name, char **out_path);

/*
 * The tensor in the file at `path`; -ENOENT unless that holds exactly one array. Without `values`
 * it asks no job, and then an offered tensor has only its type and shape.
 */
int view_load(npyfs_provider *provider, const char *path, bool values, struct entry *out_entry,
              npyfs_tensor **out_tensor);

/*
 * Describes the view at `path`, where the provider has no entry of its own. It renders nothing and
 * asks no job for a tensor. Both sizes of the entry are the view's, or 0 if that is not known yet.
 * -ENOENT if there is no such view; -ERANGE or -EINVAL if its index does not fit the tensor.
 */
int view_stat(npyfs_provider *provider, const char *path, enum npy_view form,
              struct entry *out_entry);

/* Opens the present version of that view, and describes it likewise. */
int view_open(npyfs_provider *provider, const char *path, enum npy_view form,
              struct entry *out_entry, struct view **out_view);

/* A view of a tensor that the caller has already, or of its slice unless `index` is NULL. */
int view_of_tensor(const struct view_kind *kind, npyfs_tensor *tensor, const char *name,
                   const char *index, enum npy_view form, struct view **out_view);

struct view *view_retain(struct view *view);
void view_release(struct view *view);

/* Copies up to `size` bytes, and returns how many. They are fewer only at the view's end. */
ssize_t view_read(struct view *view, uint64_t offset, void *buffer, size_t size);

/* The most parts that view_point() gives. */
#define VIEW_MAX_PARTS 64

/*
 * The same, but it points into the view's own memory where it can, and uses the `size` bytes of
 * `scratch` only for the rest. Returns the number of parts, which live as long as the view.
 */
int view_point(struct view *view, uint64_t offset, size_t size, void *scratch,
               struct iovec out_parts[VIEW_MAX_PARTS]);

/* Maps the memory of a large read that is likely to come, while the reader is busy with the last.
 */
void view_prepare(struct view *view, uint64_t offset, size_t size);

/* Takes a piece of a view. Returns 0, or a negative errno value to end the copy. */
typedef int view_sink_fn(void *context, const void *bytes, size_t size);

/* Hands all of the view to `sink`, in order. */
int view_copy(struct view *view, view_sink_fn *sink, void *context);

#endif
