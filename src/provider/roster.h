/*
 * The names of one commit of a source, in its order. Listing them asks no job for its offers, so a
 * caller can first decide which tensors it wants, and then ask for just those.
 */
#ifndef PROVIDER_ROSTER_H
#define PROVIDER_ROSTER_H

#include "base/table.h"
#include "provider/provider.h"

struct listed {
    struct table_link link;
    /* Its place in the roster. */
    size_t index;
    /* It stands in the order of computation, as activations do. Those come after all others. */
    bool computed;
    /* The caller sets this for roster_ask(), which clears it if a job has no value to give. */
    bool wanted;
    char name[];
};

/* Starts as {0}. One that is filled by roster_add() is a plain list of names, with no source. */
struct roster {
    /* Read-only and frozen. */
    npyfs_provider *source;
    struct listed **items;
    size_t count;
    size_t capacity;
    struct table by_name;
};

/* Freezes a source and lists it; unless `only` is NULL, just the names that it has too. */
int roster_list(struct roster *roster, npyfs_provider *source, const struct roster *only);

/* Adds a copy of a name at the end. A name that is there already is still found at its old place.
 */
int roster_add(struct roster *roster, const char *name);

/* NULL if there is none. */
struct listed *roster_find(const struct roster *roster, const char *name);

/* Asks for all the wanted offers at once, and waits for them. Until then they cannot be read. */
int roster_ask(struct roster *roster);

void roster_deinit(struct roster *roster);

/* npyfs_provider_load() for a name, or failing that for a name and a slice, as in "w[42]". */
int provider_load_sliced(npyfs_provider *provider, const char *name, npyfs_tensor **out_tensor);

#endif
