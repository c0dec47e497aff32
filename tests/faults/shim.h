/*
 * A preloaded library that makes one call fail. A program that does not know of it is steered by
 * its environment:
 *
 *   FAULT=KIND:N   the Nth call of the kind fails; at exit, FAULT_REPORT gets the number of calls
 *   SYNC_SOCKET=FD each sync first sends its file's path there, and waits for a byte in reply
 */
#ifndef FAULTS_SHIM_H
#define FAULTS_SHIM_H

#include <stdbool.h>

/*
 * The kinds: "memory" fails an allocation; "io" fails a call on a file with EIO, and "full" one
 * that takes space with ENOSPC; "kill" ends the process before a call that changes a file.
 */
void shim_arm(const char *kind, long number);

/* Whether the fault has happened. */
bool shim_fired(void);

/* Blocks that were allocated and not yet freed. */
long shim_live_blocks(void);

#endif
