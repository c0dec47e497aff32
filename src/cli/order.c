#include "cli/order.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct ordering {
    listed_of_fn *listed_of;
    bool by_name;
};

/* Whether two names first differ in a number, and that is smaller in the second. */
static bool counts_backwards(const char *first, const char *second)
{
    size_t at = 0;
    while (first[at] && first[at] == second[at])
        at++;
    while (at > 0 && isdigit((unsigned char)first[at - 1]))
        at--;
    return isdigit((unsigned char)first[at]) && isdigit((unsigned char)second[at]) &&
           strtoull(first + at, NULL, 10) > strtoull(second + at, NULL, 10);
}

static int compare(const void *first, const void *second, void *context)
{
    const struct ordering *ordering = context;
    const struct listed *a = ordering->listed_of(first), *b = ordering->listed_of(second);
    if (a->computed != b->computed)
        return a->computed ? 1 : -1;
    if (ordering->by_name && !a->computed)
        return strverscmp(a->name, b->name);
    return (a->index > b->index) - (a->index < b->index);
}

void order_for_people(void *items, size_t count, size_t size, listed_of_fn *listed_of)
{
    struct ordering ordering = {.listed_of = listed_of};
    const struct listed *before = NULL;
    bool any_computed = false;
    for (size_t i = 0; i < count; i++) {
        const struct listed *listed = listed_of((const char *)items + i * size);
        any_computed |= listed->computed;
        if (listed->computed)
            continue;
        ordering.by_name |= before && counts_backwards(before->name, listed->name);
        before = listed;
    }
    if (ordering.by_name || any_computed)
        qsort_r(items, count, size, compare, &ordering);
}
