/* An index as it lies in memory: index.c fills it, and provider.c serves it. */
#ifndef INDEX_INSIDE_H
#define INDEX_INSIDE_H

#include "index/companions.h"
#include "index/index.h"
#include "index/parts.h"
#include "index/watch.h"
#include "provider/tree.h"

/* A layout, kept once for all the tensors that have it, in a fraction of its usual room. */
struct form {
    struct table_link link;
    const struct dtype *dtype;
    uint32_t rank;
    bool fortran;
    uint64_t items;
    uint64_t bytes;
    uint64_t file_size[NPY_VIEW_COUNT];
    int64_t shape[];
};

struct record {
    const struct form *form;
    const struct watch *watch; /* NULL if it needs no file */
    uint64_t offset;
    int (*open)(const struct index_item *item, npyfs_tensor **out_tensor);
    /* In the pool: the extra bytes, and behind them the name if its path was cut. */
    size_t pool_at;
    uint32_t extra_size;
    bool cut;
};

struct index {
    npyfs_provider provider;
    /* A file's value is the number of its record, from 1. */
    struct tree paths;
    struct record *records;
    size_t count, capacity;
    struct table forms;
    struct text pool;
    struct watch_set watches;
    struct parts *parts;
    /* The first watch: the time of folders, and of tensors with no file. */
    const struct watch *origin;
    /* Whoever opened the store owns what it shows, and so may change it under an overlay. */
    uint32_t uid, gid;
    struct json_t *metadata;
    struct companions companions;
    uint64_t bytes;
    uint64_t version;
    uint64_t first_stamp;
    /* The store as the first release showed it, if it had other names then. */
    struct index *aliases;

    /* For filling only. */
    enum edition edition;
    bool renamed;
    uint64_t overdraft;
    const char *scope;
    struct text name, path;
    void (*warn)(void *context, const char *message);
    void *warn_context;
};

extern const struct provider_ops index_ops;

#endif
