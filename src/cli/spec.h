/* IREE's array literals: [DIMENSIONx]...TYPE[=VALUES|=@FILE], as in 2x2xf32=1,2,3,4. */
#ifndef CLI_SPEC_H
#define CLI_SPEC_H

#include "base/text.h"
#include "tensor/layout.h"

struct spec {
    struct layout layout;
    /* What follows the "@", borrowed; else NULL. */
    const char *path;
    /* Without a path: the bytes of every element, or of one for all, or none for zeros. */
    struct text values;
};

/* -EINVAL says what was found and what was expected. Call spec_deinit() also if this fails. */
int spec_parse(const char *literal, struct spec *out_spec);
void spec_deinit(struct spec *spec);

#endif
