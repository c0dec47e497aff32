/* Running a command so that its signals and its ending seem to be this process's own. */
#ifndef CLI_RUN_CHILD_H
#define CLI_RUN_CHILD_H

#include <signal.h>
#include <sys/types.h>

/* The handling of signals that this process was started with. */
struct signals {
    sigset_t mask;
    struct sigaction on_child;
};

/* Blocks all signals, so that none is lost or ends this process before child_await() has it. */
void signals_hold(struct signals *out_signals);

/* For a forked child that is to behave as if started by our own parent. */
void signals_restore(const struct signals *signals);

/*
 * Waits for the child, passes on the signals that are meant for it, and returns its status as
 * waitpid(2) gives it. Signals have to be held.
 */
int child_await(pid_t child);

/* Dies of the signal that the child died of, or else returns its exit status. */
int child_mirror(int ending);

#endif
