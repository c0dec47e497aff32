#include "cli/arguments.h"

#include "base/util.h"
#include "cli/command.h"
#include "cli/nearest.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_OPTIONS (SYNTAX_MAX_OPTIONS + 3)
/* getopt_long() gives an option with no letter as this plus its index. */
#define FIRST_CODE 256
/* About thirty years, which still fits when it is counted in nanoseconds. */
#define LONGEST_MS 1e12

struct source_options source_options;

/* All the options of one command, also in the two forms that getopt_long() takes. */
struct known {
    struct option_syntax options[MOST_OPTIONS];
    size_t count;
    struct option longs[MOST_OPTIONS + 1];
    char letters[2 * MOST_OPTIONS + sizeof "+:"];
};

static void add_known(struct known *known, struct option_syntax option)
{
    size_t index = known->count++;
    known->options[index] = option;
    known->longs[index] = (struct option){
        .name = option.name,
        .has_arg = option.value ? required_argument : no_argument,
        .val = option.letter ? option.letter : FIRST_CODE + (int)index,
    };
    if (option.letter) {
        char *end = strchr(known->letters, '\0');
        end[0] = option.letter;
        end[1] = option.value ? ':' : '\0';
    }
}

static void gather_known(struct known *known, const struct syntax *syntax)
{
    *known = (struct known){0};
    snprintf(known->letters, sizeof known->letters, "%s:", syntax->runs_program ? "+" : "");
    add_known(known, (struct option_syntax){.name = "help", .letter = 'h'});
    for (size_t i = 0; i < SYNTAX_MAX_OPTIONS && syntax->options[i].name; i++)
        add_known(known, syntax->options[i]);
    if (syntax->reads_source) {
        add_known(known, (struct option_syntax){.name = "dequantize"});
        add_known(known, (struct option_syntax){.name = "wait", .value = "SECONDS"});
    }
}

static const struct option_syntax *find_known(const struct known *known, int code)
{
    for (size_t i = 0; i < known->count; i++) {
        if (known->longs[i].val == code)
            return &known->options[i];
    }
    return NULL;
}

static int complain_of_option(const struct known *known, const char *command, const char *word)
{
    const struct option_syntax *option = find_known(known, optopt);
    if (option && option->value)
        return complain_of_usage(command, "--%s needs %s", option->name, option->value);
    if (option)
        return complain_of_usage(command, "--%s takes no value", option->name);
    if (optopt)
        return complain_of_usage(command, "%s has no option -%c", command, optopt);

    char name[64];
    const char *start = word + strspn(word, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    struct nearest nearest = {.typed = name, .reach = 2};
    for (size_t i = 0; i < known->count; i++)
        nearest_consider(&nearest, known->options[i].name);
    if (nearest.best)
        return complain_of_usage(command, "%s has no option --%s; did you mean --%s?", command,
                                 name, nearest.best);
    return complain_of_usage(command, "%s has no option --%s", command, name);
}

static int read_options(struct arguments *arguments, const struct syntax *syntax, int argc,
                        char **argv)
{
    struct known known;
    gather_known(&known, syntax);
    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, known.letters, known.longs, NULL)) != -1;) {
        const struct option_syntax *option = find_known(&known, code);
        if (!option)
            return complain_of_option(&known, argv[0], argv[optind - 1]);
        if (arguments->given_count == ARGUMENTS_MAX_OPTIONS)
            return complain_of_usage(argv[0], "%s takes at most %d options", argv[0],
                                     ARGUMENTS_MAX_OPTIONS);
        arguments->given[arguments->given_count].name = option->name;
        arguments->given[arguments->given_count++].value = option->value ? optarg : "";
        if (code == 'h')
            break;
    }
    return STATUS_DONE;
}

static int count_operands(const struct arguments *arguments, const struct syntax *syntax,
                          const char *command)
{
    size_t required = 0;
    while (syntax->operands[required])
        required++;
    if (arguments->count < required)
        return complain_of_usage(command, "%s needs %s", command,
                                 syntax->operands[arguments->count]);
    if (arguments->count > required && !syntax->open_ended)
        return complain_of_usage(command, "%s takes nothing after %s, but found '%s'", command,
                                 syntax->operands[required - 1], arguments->operands[required]);
    return STATUS_DONE;
}

static int read_source_options(const struct arguments *arguments, const char *command)
{
    source_options.dequantize = arguments_has(arguments, "dequantize");
    if (arguments_seconds(arguments, "wait", &source_options.wait_ms) < 0)
        return complain_of_usage(command, "%s", npyfs_last_error());
    return STATUS_DONE;
}

bool arguments_parse(struct arguments *arguments, const struct syntax *syntax, int argc,
                     char **argv)
{
    *arguments = (struct arguments){0};
    arguments->status = read_options(arguments, syntax, argc, argv);
    if (arguments->status != STATUS_DONE)
        return false;
    if (arguments_has(arguments, "help")) {
        fputs(syntax->help, stdout);
        return false;
    }

    arguments->operands = argv + optind;
    arguments->count = (size_t)(argc - optind);
    arguments->status = count_operands(arguments, syntax, argv[0]);
    if (arguments->status == STATUS_DONE)
        arguments->status = read_source_options(arguments, argv[0]);
    return arguments->status == STATUS_DONE;
}

const char *arguments_next(const struct arguments *arguments, const char *name, size_t *cursor)
{
    while (*cursor < arguments->given_count) {
        size_t index = (*cursor)++;
        if (strcmp(arguments->given[index].name, name) == 0)
            return arguments->given[index].value;
    }
    return NULL;
}

const char *arguments_value(const struct arguments *arguments, const char *name)
{
    const char *last = NULL;
    size_t cursor = 0;
    for (const char *value; (value = arguments_next(arguments, name, &cursor));)
        last = value;
    return last;
}

bool arguments_has(const struct arguments *arguments, const char *name)
{
    return arguments_value(arguments, name) != NULL;
}

int arguments_number(const struct arguments *arguments, const char *name, double *out_number)
{
    const char *value = arguments_value(arguments, name);
    if (!value)
        return 0;
    char *end = NULL;
    double number = strtod(value, &end);
    if (end == value || *end || !isfinite(number) || number < 0)
        return error_set(EINVAL, "--%s needs a number that is not negative, but found '%s'", name,
                         value);
    *out_number = number;
    return 0;
}

int arguments_seconds(const struct arguments *arguments, const char *name, uint64_t *out_ms)
{
    double seconds = 0;
    int rc = arguments_number(arguments, name, &seconds);
    if (rc == 0 && arguments_has(arguments, name))
        *out_ms = (uint64_t)fmin(fmax(ceil(seconds * 1000), 1), LONGEST_MS);
    return rc;
}
