/* An arena's folder: opening its files, in one of several ways. */
#ifndef ARENA_FOLDER_H
#define ARENA_FOLDER_H

#include <limits.h>
#include <npyfs/provider.h>
#include <stdbool.h>
#include <sys/stat.h>

#define FILE_HEAP "heap"
#define FILE_LEASES "leases"
#define FILE_CATALOG "catalog"
#define FILE_LOG "catalog-wal"
#define FILE_LOG_INDEX "catalog-shm"
#define FILE_CHECKSUMS "checksums"
#define FILE_RESERVE "reserve"

enum folder_access {
    FOLDER_WRITE,
    /* As FOLDER_WRITE if this user can write the files, and otherwise as FOLDER_DETACHED. */
    FOLDER_READ,
    /* Writes nothing, not even a lease. So what is read counts only while nobody else writes. */
    FOLDER_DETACHED,
    /* The same, and it does without a marker or with a damaged one. */
    FOLDER_DAMAGED,
};

struct folder {
    int fd;
    int heap;
    int leases;  /* If the folder is detached, this is a private file with a copy of the board. */
    int catalog; /* O_PATH */
    dev_t device;
    ino_t inode; /* the catalog's */
    /* The heap's, which the files that are made later get too. */
    uid_t uid;
    gid_t gid;
    mode_t mode;
    bool in_memory;
    bool detached;
    /* Of a detached folder: the true lease file, or -1 if it is gone, and its board's `writes`. */
    int true_leases;
    uint32_t writes;
    char catalog_path[PATH_MAX + sizeof "/" FILE_CATALOG];
};

/* Close accepts a folder whose open failed. */
int folder_open(struct folder *folder, const char *path, const npyfs_options *options,
                enum folder_access access, int timeout_ms);
void folder_close(struct folder *folder);

bool folder_same(const struct folder *a, const struct folder *b);

/* Whether its path still leads to this arena. */
bool folder_is_in_place(const struct folder *folder);

/* -EROFS if it is detached, and -EIO once its files have been removed. */
int folder_require_writable(const struct folder *folder);

/* Gives -1, with no error, for a file that is missing. */
int folder_open_for_reading(const struct folder *folder, const char *name, int *out_fd);

/* Opens one of the files that an arena can do without, and may `make` it. -1 on failure. */
int folder_open_extra(const struct folder *folder, const char *name, bool make);

/* A nameless file in the folder. */
int folder_scratch(const struct folder *folder);

#endif
