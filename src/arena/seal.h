/*
 * The seal is what makes damage to the catalog show. It has two parts, both outside SQLite.
 *
 * The file `checksums` has a hash of each page of the catalog proper. Only a checkpoint writes
 * those pages, so commits pay nothing for it.
 *
 * The log has checksums of its own, but SQLite takes a bad frame for the log's end and goes back to
 * an earlier commit, whose extents may have been reused. So the ledger has the last commit.
 *
 * The first release keeps neither. Its transactions advance the board's `writes` and leave the
 * ledger's copy behind, which breaks the seal: the checksums stop counting until they are renewed.
 */
#ifndef ARENA_SEAL_H
#define ARENA_SEAL_H

#include "arena/folder.h"
#include "arena/leases.h"

struct seal {
    const struct folder *folder;
    struct leases *leases;
    _Atomic int fd; /* -1 if the file is missing or closed to this user */
    bool unheeded;  /* Every page is accepted. Only an open sets this, for a moment. */
};

void seal_init(struct seal *seal, const struct folder *folder, struct leases *leases);
void seal_deinit(struct seal *seal);

/* Whether only writers that keep the seal have changed the arena since it was last renewed. */
bool seal_is_unbroken(struct seal *seal);

/* Whether every page of the catalog proper has a checksum that counts. */
bool seal_is_complete(struct seal *seal);

/* False if the page, counted from 0, is known to be damaged. */
bool seal_accepts(struct seal *seal, uint64_t number, const void *page);

/* Mends a page that was not accepted, if one flipped bit explains that. */
bool seal_repair(struct seal *seal, uint64_t number, unsigned char *page);

/* How many pages the file `checksums` has room for. */
uint64_t seal_page_count(const struct seal *seal);

/* The serial that the catalog must have reached, or 0 if that is not known. */
uint64_t seal_last_serial(const struct seal *seal);

/*
 * Whether the seal looks unbroken but missed commits, given a serial just read from the catalog.
 * The board is never synced, so a power failure can take back the first release's mark on it.
 */
bool seal_is_behind(const struct seal *seal, uint64_t serial);

void seal_break(struct seal *seal);

/* For a catalog that has lost its last commits: whether what is left is one commit, and no mix. */
bool seal_vouches_for_state(const struct seal *seal, uint64_t serial);

/* Whether the entry of that key, or with a `parent` of 0 the snapshot, is as it was at `serial`. */
bool seal_vouches_for_name(const struct seal *seal, uint64_t serial, uint64_t parent,
                           const char *leaf, size_t size);

/* The rest needs the writer lock. */

/* Starts a broken seal afresh, with no checksums. A handle's `first` write looks harder. */
void seal_renew(struct seal *seal, bool first);

/* Sets the board's `writes`, and keeps the seal unbroken if it is. */
void seal_set_writes(struct seal *seal, uint32_t writes);

/* Notes that a name is being replaced or removed by the commit that follows `serial`. */
void seal_note_change(struct seal *seal, uint64_t serial, uint64_t parent, const char *leaf,
                      size_t size);

/* Notes a transaction that has ended well, and whether it added to the log. */
void seal_note_commit(struct seal *seal, uint64_t serial, bool logged);

/* Notes that a checkpoint is about to write this page. */
void seal_note_page(struct seal *seal, uint64_t number, const void *page);

/* Notes that any checkpoint since the last commit is over, and whether it emptied the log. */
void seal_note_folded(struct seal *seal, bool emptied);

/* Makes the checksums outlast a power failure. Returns whether it could. */
bool seal_sync(const struct seal *seal);

/* Gives a checksum to each of the first `count` pages that has none. */
typedef bool page_reader_fn(void *context, uint64_t number, void *out_page);
void seal_complete(struct seal *seal, uint64_t count, page_reader_fn *read, void *context);

#endif
