/* An arena's folder: making it, recognising it and opening its files. */
#ifndef ARENA_FOLDER_H
#define ARENA_FOLDER_H

#include <limits.h>
#include <npyfs/provider.h>
#include <stdbool.h>

#define FILE_LEASES "leases"

struct folder {
    int fd;
    int heap;
    int leases;
    int catalog; /* O_PATH */
    bool in_memory;
    char catalog_path[PATH_MAX + sizeof "/catalog"];
};

/* Close accepts a folder whose open failed. */
int folder_open(struct folder *folder, const char *path, const npyfs_options *options,
                int timeout_ms);
void folder_close(struct folder *folder);

/* A nameless file in the folder. */
int folder_scratch(const struct folder *folder);

#endif
