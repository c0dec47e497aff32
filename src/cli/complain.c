/* Messages on stderr. */
#include "cli/command.h"

#include "base/text.h"
#include "cli/progress.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 1, 0))) static void complain_with(const char *format, va_list args)
{
    char message[2 * ERROR_MESSAGE_MAX];
    vsnprintf(message, sizeof message, format, args);

    struct text line = {0};
    text_add_printable(&line, message);
    progress_hide();
    fprintf(stderr, "npyfs: %s\n", line.failed ? "out of memory" : line.data);
    text_deinit(&line);
}

void complain(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain_with(format, args);
    va_end(args);
}

int complain_of_error(void)
{
    complain("%s", npyfs_last_error());
    return STATUS_FAILED;
}

int complain_of_usage(const char *command, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain_with(format, args);
    va_end(args);
    fprintf(stderr, "Try 'npyfs %s%s--help'.\n", command ? command : "", command ? " " : "");
    return STATUS_USAGE;
}

int conclude(int rc)
{
    progress_hide();
    if (rc >= 0)
        return STATUS_DONE;
    return rc == -EPIPE ? STATUS_FAILED : complain_of_error();
}
