/* A line on stderr that follows long work, only on a terminal and only after a while. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

/* Whether there is a terminal to show it on. */
bool progress_is_wanted(void);

/* Starts to count bytes. `label` has to last; `total` is 0 if it is not known. */
void progress_start(const char *label, uint64_t total);

/*
 * Counts bytes as done. Only the thread that started may call it. Gives -EINTR once a signal has
 * been caught, else 0.
 */
int progress_add(uint64_t bytes);

/*
 * Between these, a first SIGINT, SIGTERM or SIGHUP only makes progress_add() fail, so that the work
 * can tidy up. The second call then ends the process by that signal.
 */
void progress_catch_signals(void);
void progress_deliver_signal(void);

/* Wipes the line, before other output and at the end. More progress brings it back. */
void progress_hide(void);

#endif
