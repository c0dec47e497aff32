/* w.png: a picture of the tensor. */
#include "view/kind.h"

#include "picture/picture.h"

static int open_png(const struct view_subject *subject, struct view **out_view)
{
    struct text png = {0};
    int rc = picture_draw(subject->tensor, subject->name, &png);
    if (rc == 0)
        return view_of_bytes(&png, out_view);
    text_deinit(&png);
    return rc;
}

const struct view_kind view_png = {.ending = "png", .open = open_png};
