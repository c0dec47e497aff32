/* The command line of a command that needs no mount. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>

enum flag {
    FLAG_JSON = 1 << 0,
    FLAG_RAW = 1 << 1,
    FLAG_APPEND = 1 << 2,
};

struct syntax {
    /* The flags that it takes, beside --help. */
    unsigned flags;
    /* What the required operands are called, up to a NULL. */
    const char *operands[3];
    /* Whether any number of others may follow. */
    bool open_ended;
    const char *help;
};

struct arguments {
    unsigned flags;
    char **operands;
    size_t count;
    /* What to exit with, where parsing ends the command. */
    int status;
};

/* False after printing the help or a complaint. */
bool arguments_parse(struct arguments *arguments, const struct syntax *syntax, int argc,
                     char **argv);

#endif
