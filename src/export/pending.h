/* A file that gets its name only once it is whole and on the disk. */
#ifndef EXPORT_PENDING_H
#define EXPORT_PENDING_H

/* A hidden name that nothing else has. */
struct spare_name {
    char text[32];
};

struct spare_name spare_name_new(void);

/* The folder that holds a path's last part, and that part. Both are for path_ends_deinit(). */
struct path_ends {
    char *folder;
    char *leaf;
};

/* Final slashes do not count. Call path_ends_deinit() also if this fails. */
int path_ends_init(struct path_ends *ends, const char *path);
void path_ends_deinit(struct path_ends *ends);

struct pending {
    /* For writing. */
    int fd;
    int folder_fd;
    struct path_ends ends;
    /* Empty while the file has no name, so that not even SIGKILL leaves it behind. */
    struct spare_name name;
};

/* Call pending_close() also if this fails. */
int pending_open(struct pending *pending, const char *path);

/* Waits for others that called this in the same folder to close, where the filesystem has locks. */
void pending_exclude_others(struct pending *pending);

/* Replaces whatever has the path, a link included, and keeps its mode and, if allowed, its owner.
 */
int pending_publish(struct pending *pending);

/* Drops the file, unless it was published. */
void pending_close(struct pending *pending);

/* Gives the open file or folder the mode and owner of `leaf`, if that exists. */
int inherit_access(int fd, int folder_fd, const char *leaf);

#endif
