/*
 * The two sources of `npyfs diff`. Where both are parts of one arena or mount, as a job's weights
 * and their running average are, both come from one commit and from one step of each job.
 */
#ifndef CLI_DIFF_SOURCES_H
#define CLI_DIFF_SOURCES_H

#include "diff/pairing.h"

/* Starts as {0}. */
struct diff_sources {
    /* The frozen source that both sides are in, or NULL. */
    npyfs_provider *whole;
    /* Each side's folder in it, and the provider that was listed for that side. */
    char *folders[SIDE_COUNT];
    npyfs_provider *parts[SIDE_COUNT];
};

/* Fills both rosters. */
int diff_sources_list(struct diff_sources *sources, char *const *paths, struct pairing *pairing);

/* pairing_ask(), with one request for both sides if they are in one source. */
int diff_sources_ask(const struct diff_sources *sources, struct pairing *pairing);

void diff_sources_deinit(struct diff_sources *sources);

#endif
