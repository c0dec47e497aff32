/* The tensors that a command works on: some names of one commit of a source. */
#ifndef CLI_SELECTION_H
#define CLI_SELECTION_H

#include "cli/source.h"

struct selection {
    /* Read-only and frozen. provider_load_sliced() finds each of the names in it. */
    npyfs_provider *source;
    const char **names;
    size_t count;

    /* Set these before narrowing. With the first, 'w[1]' is a slice even where it is a glob too. */
    bool slices_first;
    /* No job is asked for its offers, so those have a type and a shape but cannot be read. */
    bool layouts_only;

    /* The rest is private. */
    struct roster roster;
    struct roster former_names;
    struct choice *choices;
    size_t capacity;
    struct roster chosen_names;
};

/*
 * Selects every tensor, in the source's order, and asks for no offers yet. Call selection_close()
 * also if these fail. The last takes what source_list() does.
 */
int selection_open(struct selection *selection, const char *path);
int selection_init(struct selection *selection, npyfs_provider *source);
int selection_open_paths(struct selection *selection, char *const *paths, size_t count);

/*
 * Keeps what the patterns select (see pattern.h), in their order; everything if there are none.
 * With `repeats`, a tensor is kept as often as it is selected. It then asks for the offers among
 * them, and drops those that their job has no value for.
 */
int selection_narrow(struct selection *selection, char *const *patterns, size_t count,
                     bool repeats);

/* Sorts as order_for_people() does. */
void selection_order_for_people(struct selection *selection);

/* The listed tensor that a selected name is, or is a slice of. */
const struct listed *selection_listed(const struct selection *selection, size_t index);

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
