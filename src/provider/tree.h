/* A compact set of paths, which remembers their order and implies their folders. */
#ifndef PROVIDER_TREE_H
#define PROVIDER_TREE_H

#include "base/text.h"

/* Nodes are numbered in the order of their making. */
#define TREE_ROOT 0

struct tree_node {
    /* The owner's; it starts as 0. */
    uint32_t value;
    uint32_t parent;
    /* The newest child, and the next older child of the parent; TREE_ROOT for none. */
    uint32_t child;
    uint32_t sibling;
    uint32_t hash; /* of the parent and the leaf */
    uint32_t leaf; /* where it starts in `leaves` */
};

/* Starts as {0}. Threads may share one that no longer changes. */
struct tree {
    struct tree_node *nodes;
    size_t count;
    size_t capacity;
    /* Open addressing, at most half full. TREE_ROOT marks a free slot. */
    uint32_t *slots;
    size_t slot_count;
    struct text leaves;
};

/* Finds or makes the node of a path. Any string will do: it is only split at its slashes. */
int tree_insert(struct tree *tree, const char *path, uint32_t *out_node);

/* The root is found even in an empty tree. */
bool tree_find(const struct tree *tree, const char *path, uint32_t *out_node);

/* The value of a path, or 0 if it is not there. */
uint32_t tree_value(const struct tree *tree, const char *path);

/* Any result but 0 ends the walk. */
typedef int tree_visit_fn(void *context, const char *path, uint32_t value);

/* Visits the children of a node, or with `deep` all below it, oldest first. */
int tree_walk(const struct tree *tree, uint32_t top, bool deep, tree_visit_fn *visit,
              void *context);

void tree_deinit(struct tree *tree);

#endif
