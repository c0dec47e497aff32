#include "cli/renaming.h"

#include "base/text.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#define GROUP_COUNT 10

struct rename_rule {
    regex_t expression;
    const char *replacement;
};

static int check_replacement(const struct rename_rule *rule)
{
    for (const char *at = rule->replacement; (at = strchr(at, '\\')); at += 2) {
        if (at[1] != '\\' && !isdigit((unsigned char)at[1]))
            return error_set(EINVAL, "a backslash in TEXT needs a digit or a backslash after it");
        if (at[1] != '\\' && (size_t)(at[1] - '0') > rule->expression.re_nsub)
            return error_set(EINVAL, "the expression has no group %c", at[1]);
    }
    return 0;
}

static int add_rule(struct renaming *renaming, const char *spelling)
{
    const char *equals = strrchr(spelling, '=');
    if (!equals)
        return error_set(EINVAL, "expected REGEX=TEXT");
    char *pattern = strndup(spelling, (size_t)(equals - spelling));
    if (!pattern)
        return error_no_memory();

    struct rename_rule *rule = &renaming->rules[renaming->count];
    int code = regcomp(&rule->expression, pattern, REG_EXTENDED);
    free(pattern);
    if (code != 0) {
        char reason[128];
        regerror(code, &rule->expression, reason, sizeof reason);
        return error_set(EINVAL, "%s", reason);
    }
    renaming->count++;
    rule->replacement = equals + 1;
    return check_replacement(rule);
}

int renaming_init(struct renaming *renaming, const struct arguments *arguments)
{
    *renaming = (struct renaming){0};
    renaming->rules = calloc(arguments->given_count + 1, sizeof *renaming->rules);
    if (!renaming->rules)
        return error_no_memory();
    size_t cursor = 0;
    for (const char *spelling; (spelling = arguments_next(arguments, "rename", &cursor));) {
        int rc = add_rule(renaming, spelling);
        if (rc < 0)
            return error_prefix(rc, "--rename '%s'", spelling);
    }
    return 0;
}

static void add_replacement(struct text *text, const char *replacement, const char *subject,
                            const regmatch_t *groups)
{
    for (const char *at = replacement; *at; at++) {
        bool escaped = *at == '\\';
        at += escaped;
        if (!escaped || *at == '\\') {
            text_add(text, at, 1);
            continue;
        }
        regmatch_t group = groups[*at - '0'];
        if (group.rm_so >= 0)
            text_add(text, subject + group.rm_so, (size_t)(group.rm_eo - group.rm_so));
    }
}

/* As sed's s///g does, this passes over an empty match that touches the match before it. */
static void add_replaced(struct text *text, const struct rename_rule *rule, const char *name)
{
    regmatch_t groups[GROUP_COUNT];
    const char *rest = name;
    bool after_match = false;
    while (regexec(&rule->expression, rest, GROUP_COUNT, groups, rest > name ? REG_NOTBOL : 0) ==
           0) {
        text_add(text, rest, (size_t)groups[0].rm_so);
        if (!after_match || groups[0].rm_eo > 0)
            add_replacement(text, rule->replacement, rest, groups);
        rest += groups[0].rm_eo;
        if (!*rest)
            break;
        after_match = groups[0].rm_so < groups[0].rm_eo;
        if (!after_match)
            text_add(text, rest++, 1);
    }
    text_add_string(text, rest);
}

int renaming_apply(const struct renaming *renaming, const char *name, char **out_name)
{
    struct text current = {0};
    text_add_string(&current, name);
    for (size_t i = 0; i < renaming->count && !current.failed; i++) {
        struct text next = {0};
        add_replaced(&next, &renaming->rules[i], current.data);
        text_deinit(&current);
        current = next;
    }
    return text_finish(&current, out_name);
}

void renaming_deinit(struct renaming *renaming)
{
    for (size_t i = 0; i < renaming->count; i++)
        regfree(&renaming->rules[i].expression);
    free(renaming->rules);
}
