/*
 * Several providers shown as one, each in a folder. Where members overlap their folders merge, and
 * a file belongs to the member with the deepest folder, then to the first. A new entry goes to a
 * writable member among the deepest; with none, it is -EROFS. A commit stays within one provider,
 * or is -EXDEV. A snapshot holds the members that have snapshots.
 */
#ifndef COMPOSE_JOIN_H
#define COMPOSE_JOIN_H

#include "provider/provider.h"

struct join_member {
    npyfs_provider *provider;
    /* The path at which it shows, and its own folder that shows there. "" is a root. */
    const char *at;
    const char *root;
    /* What messages call it. */
    const char *label;
};

/* Copies the members, and retains their providers. -EEXIST, naming both, if two have one file. */
int join_new(const struct join_member *members, size_t count, npyfs_provider **out_provider);

#endif
