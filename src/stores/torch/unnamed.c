#include "stores/torch/unnamed.h"

#include "stores/torch/storage.h"

/* An array lies a few levels within the value that it is part of. */
#define MAX_DEPTH 32

/* No node is entered twice, so that all calls together take linear time. */
static void dismiss(struct value value, unsigned depth)
{
    if (value.kind < VALUE_PERSISTENT || value.node->used || depth > MAX_DEPTH)
        return;
    value.node->used = true;
    for (size_t i = 0; i < value_count(value); i++)
        dismiss(value_item(value, i), depth + 1);
}

void unnamed_dismiss(struct value value)
{
    dismiss(value, 0);
}

void unnamed_warn(struct index *index, const char *path, const struct pickle *pickle)
{
    for (size_t i = 0; i < pickle->persistent.count; i++) {
        struct value id = pickle->persistent.items[i];
        if (storage_probe(id) && !id.node->used)
            index_warn(index,
                       "%s: storage %s is left out: it is no value of a dict, a list or an object",
                       path, value_text(value_item(value_item(id, 0), STORAGE_ID_KEY)).text);
    }
    size_t count = 0;
    for (size_t i = 0; i < pickle->arrays.count; i++)
        count += !pickle->arrays.items[i].node->used;
    if (count > 0)
        index_warn(index,
                   "%s: %zu %s left out: no name leads there, as to a key or into a function", path,
                   count, count > 1 ? "arrays are" : "array is");
}
