#include "base/amount.h"

#include "base/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool parse_amount(const char *text, uint64_t *out_amount)
{
    static const char units[] = "KMGT";
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || errno != 0 || number == 0)
        return false;
    const char *unit = *end && !end[1] ? strchr(units, toupper((unsigned char)*end)) : NULL;
    uint64_t factor = unit ? (uint64_t)1 << (10 * (unit - units + 1)) : 1;
    return (unit || !*end) && checked_mul(number, factor, out_amount);
}
