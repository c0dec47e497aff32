/*
 * Space that is held back, so that on a full filesystem the catalog can still record removals. Part
 * of it is the start of the heap. The rest is the file `reserve`, which grows with the catalog,
 * since one commit that removes everything writes about as much as that holds.
 */
#ifndef ARENA_RESERVE_H
#define ARENA_RESERVE_H

#include "arena/writer.h"

/* Gives all of it to the filesystem. */
void reserve_spend(struct writer *writer);

/* Takes back as much as there is room for. -ENOSPC if that is not all. */
int reserve_restore(struct writer *writer);

/* The same if the reserve was spent or the catalog may have outgrown it; else it does nothing. */
int reserve_maintain(struct writer *writer);

#endif
