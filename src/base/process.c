#include "base/process.h"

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

struct field {
    char line[256];
};

/* What follows `key` in the thread's status, kept in `field`; or NULL. */
static const char *find_status(pid_t thread, const char *key, struct field *field)
{
    snprintf(field->line, sizeof field->line, "/proc/%d/status", (int)thread);
    FILE *status = fopen(field->line, "re");
    if (!status)
        return NULL;
    bool found = false;
    while (!found && fgets(field->line, sizeof field->line, status))
        found = strncmp(field->line, key, strlen(key)) == 0;
    fclose(status);
    return found ? field->line + strlen(key) : NULL;
}

pid_t process_of(pid_t thread)
{
    struct field field;
    const char *group = process_has(thread, thread) ? NULL : find_status(thread, "Tgid:", &field);
    return group ? (pid_t)strtol(group, NULL, 10) : thread;
}

bool process_is_stopped(pid_t process)
{
    struct field field;
    const char *state = find_status(process, "State:\t", &field);
    return state && (*state == 'T' || *state == 't');
}
