#include "base/grow.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

int grow_array(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return 0;

    size_t next = max_u64(needed, *capacity * 2);
    void *array;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, next, item_size);
    if (!array)
        return error_no_memory();
    memcpy(items, &array, sizeof array);
    *capacity = next;
    return 0;
}
