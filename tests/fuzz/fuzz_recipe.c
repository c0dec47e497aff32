/* Recipes, which come from an extended attribute. They are decoded here, and never opened. */
#include "fuzz.h"

#include "source/recipe.h"

#include <stdlib.h>
#include <string.h>

/* The recipe's own encoding for free(), or NULL if `text` is no recipe. */
static char *encode_again(const char *text)
{
    struct recipe *recipe;
    char *encoded;
    if (recipe_decode(text, &recipe) < 0)
        return NULL;
    fuzz_assert(recipe_encode(recipe, &encoded) == 0);
    free(recipe);
    return encoded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    char *first = encode_again(text);
    char *second = first ? encode_again(first) : NULL;
    fuzz_assert(!first || (second && strcmp(first, second) == 0));
    free(second);
    free(first);
    free(text);
    return 0;
}
