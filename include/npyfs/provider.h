/*
 * Providers: one interface to arenas, checkpoint files and sources of your own. See
 * npyfs_provider(3).
 *
 * A tensor's name is "SCOPE/KEY", or its key alone where the scope is NULL or "". A NUL inside a
 * name is spelled as the two bytes C0 80.
 */
#ifndef NPYFS_PROVIDER_H
#define NPYFS_PROVIDER_H

#include <npyfs/tensor.h>

typedef struct npyfs_provider npyfs_provider;

#define NPYFS_OPEN_CREATE 0x1u    /* npyfs_arena_open: make the arena if it is missing */
#define NPYFS_OPEN_READ_ONLY 0x2u /* refuse changes with -EROFS */
#define NPYFS_OPEN_NO_SYNC 0x4u   /* an arena on a disk skips its per-commit sync */
/* npyfs_provider_open: each quantized layer shows as one float32 weight, in place of its parts. */
#define NPYFS_OPEN_DEQUANTIZE 0x8u

/* NULL stands for all defaults. */
typedef struct npyfs_options {
    uint32_t struct_size;
    uint32_t flags;
    /* Most bytes of tensor data in the arena. 0 keeps its limit: at first, half its filesystem. */
    uint64_t capacity;
    /* How long a commit waits for another process before -ETIMEDOUT. 0 is the default. */
    uint64_t timeout_ms;
    /* npyfs_provider_open: makes a store writable, with the changes in an arena in this folder. */
    const char *overlay;
    /* Hears of tensors that are left out; on any thread, for as long as the provider lives. */
    void (*warn)(void *context, const char *message);
    void *warn_context;
    /* How long a read waits for the job that offers a tensor. 0 is the default, a minute. */
    uint64_t wait_ms;
} npyfs_options;

/* Opens a store, an arena or a mount point. Formats are told by content. */
NPYFS_API int npyfs_provider_open(const char *path, const npyfs_options *options,
                                  npyfs_provider **out_provider);

typedef struct npyfs_member {
    const char *scope;
    npyfs_provider *provider;
} npyfs_member;

/*
 * Shows several providers as one, each under its scope, and retains them. Members with one scope
 * merge; a name in two of them is -EEXIST.
 */
NPYFS_API int npyfs_provider_join(const npyfs_member *members, size_t count,
                                  npyfs_provider **out_provider);

/*
 * A read-only provider that shows the present state for good, whatever is committed later. It waits
 * for each job to serve all that it offers, from one step.
 */
NPYFS_API int npyfs_provider_freeze(npyfs_provider *provider, npyfs_provider **out_provider);

NPYFS_API npyfs_provider *npyfs_provider_retain(npyfs_provider *provider);
NPYFS_API void npyfs_provider_release(npyfs_provider *provider);

/* Sees one name of a listing, and may call the library. Any result but 0 ends the listing. */
typedef int npyfs_visit_fn(void *context, const char *name);

/* Returns 1 if the provider has the scope, else 0. */
NPYFS_API int npyfs_provider_has_scope(npyfs_provider *provider, const char *scope);

/* Visits the top-level scopes. Returns 0, or the result that ended the listing. */
NPYFS_API int npyfs_provider_scopes(npyfs_provider *provider, npyfs_visit_fn *visit, void *context);

/* Visits the keys in a scope, at any depth, as of one commit. Returns likewise. */
NPYFS_API int npyfs_provider_list(npyfs_provider *provider, const char *scope,
                                  npyfs_visit_fn *visit, void *context);

/* The source's metadata as a JSON object, for the caller to free(). */
NPYFS_API int npyfs_provider_metadata(npyfs_provider *provider, char **out_json);

/* The tensor's current version, mapped and not copied. -ENOENT if there is none. */
NPYFS_API int npyfs_provider_load(npyfs_provider *provider, const char *scope, const char *key,
                                  npyfs_tensor **out_tensor);

/* A range of one tensor's stored bytes, and its place in the caller's buffer. */
typedef struct npyfs_span {
    const char *key;
    uint64_t offset;
    size_t buffer_offset;
    size_t size;
} npyfs_span;

/* Reads spans, all from one commit. -ERANGE if one passes the end of its tensor or the buffer. */
NPYFS_API int npyfs_provider_gather(npyfs_provider *provider, const char *scope,
                                    const npyfs_span *spans, size_t count, void *buffer,
                                    size_t buffer_size);

/* Writes spans in one commit: all of them or none. With no spans it does nothing. */
NPYFS_API int npyfs_provider_scatter(npyfs_provider *provider, const char *scope,
                                     const npyfs_span *spans, size_t count, const void *buffer,
                                     size_t buffer_size);

/* Gather and scatter of one span. */
NPYFS_API int npyfs_provider_read(npyfs_provider *provider, const char *scope, const char *key,
                                  uint64_t offset, void *buffer, size_t size);
NPYFS_API int npyfs_provider_write(npyfs_provider *provider, const char *scope, const char *key,
                                   uint64_t offset, const void *buffer, size_t size);

typedef enum npyfs_event {
    NPYFS_EVENT_SUSPEND = 1,   /* flush, and let go of whatever can be had again */
    NPYFS_EVENT_RESUME = 2,    /* work is about to go on */
    NPYFS_EVENT_LOW_MEMORY = 3 /* give warm pages back to the system */
} npyfs_event;

NPYFS_API int npyfs_provider_notify(npyfs_provider *provider, npyfs_event event);

/*
 * A provider of your own. Its functions take full names, may run on several threads at once, and
 * return 0 or a negative errno value. `list` and `load` are required.
 */
typedef struct npyfs_provider_ops {
    size_t struct_size;
    /* Visits every name; stops at a result other than 0 and returns it. */
    int (*list)(void *self, npyfs_visit_fn *visit, void *context);
    /* Gives a new reference, usually from npyfs_tensor_wrap(); or -ENOENT. */
    int (*load)(void *self, const char *name, npyfs_tensor **out_tensor);
    /* Replaces the named tensors, all or none; a NULL tensor removes. Retain what you keep. */
    int (*commit)(void *self, const char *const *names, npyfs_tensor *const *tensors, size_t count);
    int (*notify)(void *self, npyfs_event event);
    /* Runs at the last release. */
    void (*destroy)(void *self);
} npyfs_provider_ops;

/* Copies `ops`. A failure does not call `destroy`. */
NPYFS_API int npyfs_provider_new(const npyfs_provider_ops *ops, void *self,
                                 npyfs_provider **out_provider);

#endif
