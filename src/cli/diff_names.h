/* What the NAMEs of `npyfs diff` select. */
#ifndef CLI_DIFF_NAMES_H
#define CLI_DIFF_NAMES_H

#include "diff/pairing.h"

/*
 * Keeps the pairs that the patterns select, by their names on either side. If no names matched, and
 * they select one tensor while the other source has only one, those two become a pair.
 */
int pairing_narrow(struct pairing *pairing, char *const *patterns, size_t count);

#endif
