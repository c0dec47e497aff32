/* Naming the weights in a folder that its rules pass over. */
#ifndef SOURCE_PASSED_H
#define SOURCE_PASSED_H

#include "index/index.h"

/* The most entries of no interest that the search goes through, so that a data set costs little. */
#define PASSED_MAX_ENTRIES 100000

/* Notes each weight file below `path` that the index was not read from. Returns how many. */
int note_passed_over(struct index *index, const char *path);

#endif
