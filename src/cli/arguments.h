/* The command line of a command that needs no mount. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SYNTAX_MAX_OPTIONS 8
#define ARGUMENTS_MAX_OPTIONS 256

/* For the help of a command whose syntax has `reads_source`. Descriptions start in column 24. */
#define DEQUANTIZE_HELP "  --dequantize         Read each quantized layer as one float32 weight\n"
#define WAIT_HELP "  --wait SECONDS       How long to wait for a job's offered tensors (60)\n"
#define SOURCE_OPTIONS_HELP DEQUANTIZE_HELP WAIT_HELP

struct option_syntax {
    /* The long name, without its dashes. */
    const char *name;
    /* What its value is called in messages, as in "SECONDS"; NULL if it takes none. */
    const char *value;
    /* The short form, or 0. */
    char letter;
};

struct syntax {
    /* Its own options, beside --help. */
    struct option_syntax options[SYNTAX_MAX_OPTIONS];
    /* It also takes --dequantize and --wait, which go to `source_options`. */
    bool reads_source;
    /* What the required operands are called, up to a NULL. */
    const char *operands[3];
    /* Whether any number of others may follow. */
    bool open_ended;
    /* Options end at the first operand, because the operands are another program's command line. */
    bool runs_program;
    const char *help;
};

struct arguments {
    /* They end with a NULL, as `argv` does. */
    char **operands;
    size_t count;
    /* What to exit with, where parsing ends the command. */
    int status;

    /* The options in the order in which they were given. Use the functions below. */
    struct {
        const char *name;
        const char *value;
    } given[ARGUMENTS_MAX_OPTIONS];
    size_t given_count;
};

/* False after printing the help or a complaint. */
bool arguments_parse(struct arguments *arguments, const struct syntax *syntax, int argc,
                     char **argv);

bool arguments_has(const struct arguments *arguments, const char *name);

/* The last value that an option was given, or NULL. */
const char *arguments_value(const struct arguments *arguments, const char *name);

/* Each value of a repeated option in turn, and then NULL. `*cursor` starts at 0. */
const char *arguments_next(const struct arguments *arguments, const char *name, size_t *cursor);

/*
 * These read an option's value as a finite number that is not negative, and leave the output alone
 * if the option is absent. -EINVAL names the option. Seconds round up to at least a millisecond.
 */
int arguments_number(const struct arguments *arguments, const char *name, double *out_number);
int arguments_seconds(const struct arguments *arguments, const char *name, uint64_t *out_ms);

/* How this run of the program opens its sources. */
extern struct source_options {
    bool dequantize;
    /* 0 for the library's default. */
    uint64_t wait_ms;
} source_options;

#endif
