/* The files that come with a model's weights; see ASPECT_COMPANIONS. */
#ifndef INDEX_COMPANIONS_H
#define INDEX_COMPANIONS_H

#include "index/index.h"

/* The most files that a model's folder and its components may hold beside their weights. */
#define COMPANIONS_MAX 1000

/* Whether a file's name says that it holds weights. */
typedef bool weights_test_fn(const char *leaf);

/* Starts as {0}. */
struct companions {
    /* The store's folder, which stays within reach even if a mount comes to hide it. */
    int folder_fd;
    /* NULL if the store is no folder. */
    weights_test_fn *is_weights;
    struct kept_file *kept;
};

/*
 * Notes that the index was loaded from a folder. Its files are looked at each time that they are
 * asked for, so a log that grows there does not make the store load again.
 */
int index_set_folder(struct index *index, const char *path, weights_test_fn *is_weights);

/* Keeps a file, which it retains, as the companion `name` of the index's present scope. */
int index_keep_file(struct index *index, const char *name, struct input *input);

/* Gives NULL where there can be no companions. */
int companions_open(const struct companions *companions, npyfs_provider **out_provider);

void companions_deinit(struct companions *companions);

#endif
