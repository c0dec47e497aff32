/* Every kind of view. */
#include "view/kind.h"

const struct view_kind *const view_kinds[] = {
    &view_bin, &view_csv, &view_json, &view_npy, &view_png, &view_txt, NULL,
};

/* These come first, so that a model's config.json is not taken for a view of a tensor. */
const struct folder_view_kind *const folder_view_kinds[] = {
    &view_model,
    &view_companion,
    NULL,
};
