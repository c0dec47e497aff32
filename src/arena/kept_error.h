/* Keeps this thread's error message across work whose failure is of no interest to the caller. */
#ifndef ARENA_KEPT_ERROR_H
#define ARENA_KEPT_ERROR_H

#include "base/error.h"

#include <stdio.h>

struct kept_error {
    char message[ERROR_MESSAGE_MAX];
};

static inline struct kept_error error_keep(void)
{
    struct kept_error kept;
    snprintf(kept.message, sizeof kept.message, "%s", npyfs_last_error());
    return kept;
}

static inline void error_restore(const struct kept_error *kept)
{
    error_record("%s", kept->message);
}

#endif
