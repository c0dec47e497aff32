/* What a NAME on the command line selects. */
#ifndef CLI_PATTERN_H
#define CLI_PATTERN_H

#include "provider/roster.h"

/* Sees one selected name. `slice` points into the pattern, as "[42]", or is NULL for all of it. */
typedef int match_fn(void *context, struct listed *listed, const char *slice);

/*
 * Visits what the first of these readings finds: a name, a glob, a folder, a slice of a name, a
 * dotted prefix, and slices of what the rest of the pattern selects. With `slices_first`, a slice
 * of a name comes before a glob; without, there is a warning where both match. -ENOENT, with the
 * nearest name, if none finds anything.
 */
int pattern_match(const struct roster *roster, const char *pattern, bool slices_first,
                  match_fn *visit, void *context);

#endif
