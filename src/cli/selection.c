#include "cli/selection.h"

#include "base/grow.h"
#include "base/text.h"
#include "cli/order.h"
#include "cli/pattern.h"
#include "cli/progress.h"

#include <stdlib.h>

struct choice {
    struct listed *listed;
    /* The listed name, or that with a slice. */
    const char *name;
};

struct narrowing {
    struct selection *selection;
    bool repeats;
};

static int choose(struct selection *selection, struct listed *listed, const char *name)
{
    int rc = grow(&selection->choices, &selection->capacity, selection->count + 1);
    if (rc == 0)
        selection->choices[selection->count++] = (struct choice){listed, name};
    return rc;
}

/* Brings the public members up to date. */
static int publish(struct selection *selection)
{
    free(selection->names);
    selection->names = calloc(selection->count + 1, sizeof *selection->names);
    if (!selection->names)
        return error_no_memory();
    for (size_t i = 0; i < selection->count; i++)
        selection->names[i] = selection->choices[i].name;
    selection->source = selection->roster.source;
    return 0;
}

static int choose_all(struct selection *selection)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < selection->roster.count; i++)
        rc = choose(selection, selection->roster.items[i], selection->roster.items[i]->name);
    return rc < 0 ? rc : publish(selection);
}

int selection_init(struct selection *selection, npyfs_provider *source)
{
    *selection = (struct selection){0};
    int rc = roster_list(&selection->roster, source, NULL);
    return rc < 0 ? rc : choose_all(selection);
}

int selection_open(struct selection *selection, const char *path)
{
    *selection = (struct selection){0};
    npyfs_provider *source = NULL;
    int rc = source_open(path, &source);
    if (rc == 0)
        rc = selection_init(selection, source);
    npyfs_provider_release(source);
    return rc;
}

int selection_open_paths(struct selection *selection, char *const *paths, size_t count)
{
    *selection = (struct selection){0};
    int rc = source_list(paths, count, &selection->roster);
    return rc < 0 ? rc : choose_all(selection);
}

static int choose_match(void *context, struct listed *listed, const char *slice)
{
    const struct narrowing *narrowing = context;
    struct roster *chosen = &narrowing->selection->chosen_names;
    struct text name = {0};
    text_add_format(&name, "%s%s", listed->name, slice ? slice : "");
    int rc = text_status(&name);
    if (rc == 0 && (narrowing->repeats || !roster_find(chosen, name.data))) {
        rc = roster_add(chosen, name.data);
        if (rc == 0)
            rc = choose(narrowing->selection, listed, chosen->items[chosen->count - 1]->name);
    }
    text_deinit(&name);
    return rc;
}

/* A pattern that finds nothing may be meant for the names that the first release showed. */
static int choose_pattern(struct narrowing *narrowing, const char *pattern)
{
    struct selection *selection = narrowing->selection;
    struct roster *present = &selection->roster, *former = &selection->former_names;
    int rc = pattern_match(present, pattern, selection->slices_first, choose_match, narrowing);
    if (rc != -ENOENT)
        return rc;
    npyfs_provider *aspect = NULL;
    rc = former->source ? 0 : provider_aspect(present->source, ASPECT_FORMER_NAMES, &aspect);
    if (aspect)
        rc = roster_list(former, aspect, NULL);
    npyfs_provider_release(aspect);
    if (rc == 0)
        rc = pattern_match(former, pattern, selection->slices_first, choose_match, narrowing);
    /* The nearest name to suggest is a present one. */
    if (rc == -ENOENT)
        rc = pattern_match(present, pattern, selection->slices_first, choose_match, narrowing);
    return rc;
}

static int ask(struct selection *selection)
{
    for (size_t i = 0; i < selection->count; i++)
        selection->choices[i].listed->wanted = true;
    int rc = roster_ask(&selection->roster);
    size_t kept = 0;
    for (size_t i = 0; i < selection->count; i++) {
        if (selection->choices[i].listed->wanted)
            selection->choices[kept++] = selection->choices[i];
    }
    selection->count = kept;
    return rc;
}

int selection_narrow(struct selection *selection, char *const *patterns, size_t count, bool repeats)
{
    if (count > 0)
        selection->count = 0;
    struct narrowing narrowing = {selection, repeats};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = choose_pattern(&narrowing, patterns[i]);
    if (rc == 0 && !selection->layouts_only)
        rc = ask(selection);
    return rc < 0 ? rc : publish(selection);
}

static const struct listed *listed_of_choice(const void *choice)
{
    return ((const struct choice *)choice)->listed;
}

void selection_order_for_people(struct selection *selection)
{
    order_for_people(selection->choices, selection->count, sizeof *selection->choices,
                     listed_of_choice);
    for (size_t i = 0; i < selection->count; i++)
        selection->names[i] = selection->choices[i].name;
}

const struct listed *selection_listed(const struct selection *selection, size_t index)
{
    return selection->choices[index].listed;
}

int selection_load(const struct selection *selection, size_t index, npyfs_tensor **out_tensor)
{
    return provider_load_sliced(selection->source, selection->names[index], out_tensor);
}

uint64_t selection_work(const struct selection *selection)
{
    if (!progress_is_wanted())
        return 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < selection->count; i++) {
        npyfs_tensor *tensor = NULL;
        if (selection_load(selection, i, &tensor) == 0)
            bytes = saturating_add(bytes, tensor->layout.bytes);
        npyfs_tensor_release(tensor);
    }
    return bytes;
}

void selection_close(struct selection *selection)
{
    free(selection->names);
    free(selection->choices);
    roster_deinit(&selection->chosen_names);
    roster_deinit(&selection->former_names);
    roster_deinit(&selection->roster);
}
