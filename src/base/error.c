#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[ERROR_MESSAGE_MAX];

/* Formats aside, because the arguments and `reason` may point into the message. */
__attribute__((format(printf, 2, 0))) static void record(const char *reason, const char *format,
                                                         va_list args)
{
    char next[ERROR_MESSAGE_MAX];
    int length = vsnprintf(next, sizeof next, format, args);
    size_t used = length < 0 ? 0 : (size_t)length;

    if (reason) {
        /* A long prefix, such as a tensor's name, must leave room for the reason. */
        if (used > sizeof next / 2)
            used = sizeof next / 2;
        snprintf(next + used, sizeof next - used, ": %.*s", (int)(sizeof next - used - 3), reason);
    }
    memcpy(message, next, strlen(next) + 1);
}

void error_record(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(NULL, format, args);
    va_end(args);
}

int error_record_errno(const char *format, ...)
{
    int code = errno;
    char reason[128];
    va_list args;
    va_start(args, format);
    record(strerror_r(code, reason, sizeof reason), format, args);
    va_end(args);
    return code;
}

void error_record_prefix(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(message, format, args);
    va_end(args);
}

const char *npyfs_last_error(void)
{
    return message;
}
