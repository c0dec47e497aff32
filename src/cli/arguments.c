#include "cli/arguments.h"

#include "base/util.h"
#include "cli/command.h"
#include "cli/nearest.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

static const struct option known[] = {
    {"json", no_argument, NULL, FLAG_JSON},
    {"raw", no_argument, NULL, FLAG_RAW},
    {"append", no_argument, NULL, FLAG_APPEND},
};

static int complain_of_option(const char *command, const char *word, const struct option *options)
{
    if (optopt >= ' ' && optopt != 'h')
        return complain_of_usage(command, "%s has no option -%c", command, optopt);

    struct nearest nearest = {.typed = word + strspn(word, "-"), .reach = 2};
    for (; options->name; options++)
        nearest_consider(&nearest, options->name);
    if (nearest.best)
        return complain_of_usage(command, "%s has no option %s; did you mean --%s?", command, word,
                                 nearest.best);
    return complain_of_usage(command, "%s has no option %s", command, word);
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

bool arguments_parse(struct arguments *arguments, const struct syntax *syntax, int argc,
                     char **argv)
{
    struct option options[COUNT_OF(known) + 2] = {{"help", no_argument, NULL, 'h'}};
    for (size_t i = 0, next = 1; i < COUNT_OF(known); i++) {
        if (syntax->flags & (unsigned)known[i].val)
            options[next++] = known[i];
    }

    *arguments = (struct arguments){.status = STATUS_DONE};
    opterr = 0;
    for (int flag; (flag = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (flag == 'h') {
            fputs(syntax->help, stdout);
            return false;
        }
        if (flag == '?') {
            arguments->status = complain_of_option(argv[0], argv[optind - 1], options);
            return false;
        }
        arguments->flags |= (unsigned)flag;
    }
    arguments->operands = argv + optind;
    arguments->count = (size_t)(argc - optind);
    arguments->status = count_operands(arguments, syntax, argv[0]);
    return arguments->status == STATUS_DONE;
}
