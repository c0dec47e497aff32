#include "cli/nearest.h"

#include "base/util.h"

#include <ctype.h>
#include <string.h>

/* Nobody types more, and the cost is quadratic. */
#define LONGEST 255

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Gives up, with some number above `reach`, once a whole row is beyond it. */
static size_t count_edits(const char *a, size_t a_size, const char *b, size_t b_size, size_t reach)
{
    size_t rows[3][LONGEST + 1];
    for (size_t j = 0; j <= b_size; j++)
        rows[0][j] = j;

    for (size_t i = 1; i <= a_size; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        const size_t *two_above = rows[(i + 1) % 3];
        size_t least = row[0] = i;
        for (size_t j = 1; j <= b_size; j++) {
            row[j] = min_u64(min_u64(above[j], row[j - 1]) + 1,
                             above[j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                row[j] = min_u64(row[j], two_above[j - 2] + 1);
            least = min_u64(least, row[j]);
        }
        if (least > reach)
            return least;
    }
    return rows[a_size % 3][b_size];
}

void nearest_consider(struct nearest *nearest, const char *candidate)
{
    size_t typed_size = strlen(nearest->typed);
    size_t size = strlen(candidate);
    size_t longer = max_u64(typed_size, size);
    if (longer > LONGEST || longer - min_u64(typed_size, size) > nearest->reach)
        return;

    size_t edits = count_edits(nearest->typed, typed_size, candidate, size, nearest->reach);
    if (edits < nearest->reach || (edits == nearest->reach && !nearest->best)) {
        nearest->reach = edits;
        nearest->best = candidate;
    }
}
