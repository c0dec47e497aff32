/* w.json: the tensor's object from `npyfs show --json`. */
#include "view/kind.h"

#include "export/description.h"

static int open_json(const struct view_subject *subject, struct view **out_view)
{
    struct text text = {0};
    int rc = text_add_description(&text, subject->name, subject->tensor);
    text_add_string(&text, "\n");
    if (rc == 0)
        return view_of_bytes(&text, out_view);
    text_deinit(&text);
    return rc;
}

const struct view_kind view_json = {.ending = "json", .open = open_json};
