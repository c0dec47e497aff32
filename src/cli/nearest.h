/* Finds what someone meant to type. */
#ifndef CLI_NEAREST_H
#define CLI_NEAREST_H

#include <stddef.h>

struct nearest {
    const char *typed;
    /* The most edits that the next candidate may need; it shrinks as better ones come. */
    size_t reach;
    /* The first of the closest candidates, borrowed; NULL while none is within reach. */
    const char *best;
};

/* An edit adds, drops or changes a byte, or swaps two. Letter case does not count. */
void nearest_consider(struct nearest *nearest, const char *candidate);

#endif
