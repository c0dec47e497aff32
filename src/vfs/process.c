#include "vfs/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Signal 0 is never sent. It only asks, and far more quickly than /proc answers. */
bool process_has(pid_t process, pid_t thread)
{
    if (process == 0 || thread == 0)
        return process == thread;
    return tgkill(process, thread, 0) == 0 || errno == EPERM;
}

bool process_exists(pid_t process)
{
    return process != 0 && (kill(process, 0) == 0 || errno == EPERM);
}

pid_t process_of(pid_t thread)
{
    if (process_has(thread, thread))
        return thread;

    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", (int)thread);
    FILE *status = fopen(line, "re");
    if (!status)
        return thread;
    pid_t process = thread;
    while (process == thread && fgets(line, sizeof line, status))
        if (strncmp(line, "Tgid:", 5) == 0)
            process = (pid_t)strtol(line + 5, NULL, 10);
    fclose(status);
    return process;
}
