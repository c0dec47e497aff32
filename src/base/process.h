/* Questions about other processes and their threads. */
#ifndef BASE_PROCESS_H
#define BASE_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

/* All threads that we cannot see have the id 0, and count as one process with that id. */
pid_t process_of(pid_t thread);
bool process_has(pid_t process, pid_t thread);
bool process_exists(pid_t process);

/* Whether a signal or a debugger has stopped it. It is false where /proc does not tell. */
bool process_is_stopped(pid_t process);

#endif
