/* The tensors that a command works on: some names of one commit of a source. */
#ifndef CLI_SELECTION_H
#define CLI_SELECTION_H

#include "base/table.h"
#include "provider/provider.h"

struct selection {
    /* Read-only and frozen. */
    npyfs_provider *source;
    const char **names;
    size_t count;

    /* The rest is private. */
    size_t capacity;
    struct listed **all;
    size_t all_count;
    size_t all_capacity;
    struct table by_name;
};

/* Opens a source for reading. Tensors that it leaves out are warned of on stderr, and counted. */
int source_open(const char *path, npyfs_provider **out_source);
size_t source_warning_count(void);

/* Selects every tensor, in the source's order. Call selection_close() also if these fail. */
int selection_open(struct selection *selection, const char *path);
int selection_init(struct selection *selection, npyfs_provider *source);

/*
 * Keeps what the patterns select, in their order; everything if there are none. A pattern is a
 * name, else a glob, else a folder. With `repeats`, a tensor is kept as often as it is selected.
 * -ENOENT, with the nearest name, for a pattern that selects nothing.
 */
int selection_narrow(struct selection *selection, char *const *patterns, size_t count,
                     bool repeats);

/* Sorts so that layer 2 is before layer 10. An order whose layers count up is kept: a model's. */
void selection_order_for_people(struct selection *selection);

int selection_load(const struct selection *selection, size_t index, npyfs_tensor **out_tensor);

/*
 * The total for progress_start(): the stored bytes of all that load, as the others fail again when
 * their turn comes. That takes a load of each, so it is 0 where no progress shows.
 */
uint64_t selection_work(const struct selection *selection);

void selection_close(struct selection *selection);

/* For totals: splat and broadcast tensors can claim more together than a number holds. */
static inline uint64_t saturating_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

#endif
