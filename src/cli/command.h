/* The commands of the npyfs program. Each gets its own name as argv[0], and returns a status. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "base/error.h"

enum {
    STATUS_DONE = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
};

int command_array(int argc, char **argv);
int command_cat(int argc, char **argv);
int command_check(int argc, char **argv);
int command_diff(int argc, char **argv);
int command_export(int argc, char **argv);
int command_import(int argc, char **argv);
int command_ls(int argc, char **argv);
int command_run(int argc, char **argv);
int command_salvage(int argc, char **argv);
int command_show(int argc, char **argv);
int command_status(int argc, char **argv);
int command_wait(int argc, char **argv);
int command_mount(int argc, char **argv);
int command_unmount(int argc, char **argv);

/* Prints "npyfs: MESSAGE" on stderr, as one line that is safe for a terminal. */
void complain(const char *format, ...) PRINTF_LIKE(1);

/* Complains of npyfs_last_error(), and returns STATUS_FAILED. */
int complain_of_error(void);

/* Complains, points to the --help of the command (of the program if NULL), returns STATUS_USAGE. */
int complain_of_usage(const char *command, const char *format, ...) PRINTF_LIKE(2);

/* The status for a result. Complains of a failure, unless it is only that the reader has left. */
int conclude(int rc);

#endif
