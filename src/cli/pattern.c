#include "cli/pattern.h"

#include "base/util.h"
#include "cli/command.h"
#include "cli/nearest.h"
#include "tensor/slice.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct matching {
    const struct roster *roster;
    match_fn *visit;
    void *context;
};

typedef bool reading_fn(const char *pattern, const char *name);

static bool matches_glob(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0;
}

static bool has_prefix(const char *prefix, char separator, const char *name)
{
    size_t size = strlen(prefix);
    return size > 0 && strncmp(name, prefix, size) == 0 &&
           (prefix[size - 1] == separator || name[size] == separator);
}

static bool is_in_folder(const char *folder, const char *name)
{
    return has_prefix(folder, '/', name);
}

static bool is_in_module(const char *module, const char *name)
{
    return has_prefix(module, '.', name);
}

/* These three return 1 if they found anything, and 0 if not. */
static int visit_one(const struct matching *matching, struct listed *listed, const char *slice)
{
    int rc = matching->visit(matching->context, listed, slice);
    return rc < 0 ? rc : 1;
}

static int visit_each(const struct matching *matching, reading_fn *matches, const char *pattern,
                      const char *slice)
{
    int found = 0;
    for (size_t i = 0; found >= 0 && i < matching->roster->count; i++) {
        struct listed *listed = matching->roster->items[i];
        if (matches(pattern, listed->name))
            found = visit_one(matching, listed, slice);
    }
    return found;
}

static int visit_many(const struct matching *matching, const char *pattern, const char *slice)
{
    static reading_fn *const readings[] = {matches_glob, is_in_folder, is_in_module};
    int found = 0;
    for (size_t i = 0; found == 0 && i < COUNT_OF(readings); i++)
        found = visit_each(matching, readings[i], pattern, slice);
    return found;
}

/* For a pattern that ends in a slice, and `whole`, which is the rest of it. */
static int visit_sliced(const struct matching *matching, const char *pattern, const char *whole,
                        bool slices_first)
{
    const char *slice = pattern + strlen(whole);
    struct listed *named = roster_find(matching->roster, whole);
    int found = named && slices_first ? 0 : visit_many(matching, pattern, NULL);
    if (found > 0 && named)
        complain("'%s' is taken as a glob, though it could be a slice of '%s'", pattern, whole);
    if (found == 0)
        found = named ? visit_one(matching, named, slice) : visit_many(matching, whole, slice);
    return found;
}

static int fail_with_nearest(const struct roster *roster, const char *pattern)
{
    /* Four edits at least, so that a file's name leads to its tensor's. */
    size_t size = strlen(pattern);
    struct nearest nearest = {.typed = pattern,
                              .reach = max_u64(min_u64(4, size - size / 4), size / 3)};
    for (size_t i = 0; i < roster->count; i++)
        nearest_consider(&nearest, roster->items[i]->name);
    for (size_t i = 0; !nearest.best && i < roster->count; i++) {
        if (strcasestr(roster->items[i]->name, pattern))
            nearest.best = roster->items[i]->name;
    }

    const char *verb = strpbrk(pattern, "*?[") ? "matches" : "is named";
    if (nearest.best)
        return error_set(ENOENT, "no tensor %s '%s'; did you mean '%s'?", verb, pattern,
                         nearest.best);
    return error_set(ENOENT, "no tensor %s '%s'; 'npyfs ls' lists them", verb, pattern);
}

int pattern_match(const struct roster *roster, const char *pattern, bool slices_first,
                  match_fn *visit, void *context)
{
    struct matching matching = {roster, visit, context};
    const char *slice = slice_find(pattern);
    struct listed *named = roster_find(roster, pattern);
    int found = named ? visit_one(&matching, named, NULL) : 0;
    if (found == 0 && slice) {
        char *whole = strndup(pattern, (size_t)(slice - pattern));
        found = whole ? visit_sliced(&matching, pattern, whole, slices_first) : error_no_memory();
        free(whole);
    } else if (found == 0) {
        found = visit_many(&matching, pattern, NULL);
    }
    return found == 0 ? fail_with_nearest(roster, pattern) : found < 0 ? found : 0;
}
