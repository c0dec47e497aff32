/* The kernel names the thread behind a request, and the rules speak of processes. */
#ifndef VFS_PROCESS_H
#define VFS_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

/* All threads that we cannot see have the id 0, and count as one process with that id. */
pid_t process_of(pid_t thread);
bool process_has(pid_t process, pid_t thread);
bool process_exists(pid_t process);

#endif
