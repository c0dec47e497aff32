/* npyfs diff */
#include "cli/command.h"
#include "cli/diff_names.h"
#include "cli/diff_report.h"
#include "cli/diff_sources.h"
#include "cli/order.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/renaming.h"
#include "cli/selection.h"

#include <stdlib.h>

/* As with diff(1). */
enum {
    STATUS_AGREE = 0,
    STATUS_DIFFER = 1,
    STATUS_TROUBLE = 2,
};

static const struct syntax syntax = {
    .options =
        {
            {.name = "rtol", .value = "R"},
            {.name = "atol", .value = "A"},
            {.name = "rename", .value = "REGEX=TEXT"},
            {.name = "quiet", .letter = 'q'},
            {.name = "json"},
        },
    .reads_source = true,
    .operands = {"A", "B"},
    .open_ended = true,
    .help =
        "Usage: npyfs diff [OPTIONS] A B [NAME...]\n"
        "\n"
        "Compares two sources by value, across types and formats, and prints the tensors that\n"
        "differ. Two values agree if |a - b| <= atol + rtol * |b|, or if both are NaN. A NAME may\n"
        "be a slice, a glob, a folder or a dotted prefix. The exit status is 0 if all agree, 1 if\n"
        "not, and 2 for trouble. npyfs-diff(1) tells more.\n"
        "\n"
        "  --rtol R, --atol A   The relative and the absolute tolerance (0)\n"
        "  --rename REGEX=TEXT  Change A's names before they are paired; may be repeated\n"
        "  -q, --quiet          Print nothing, and stop at the first difference\n"
        "  --json               {\"tensors\": [{\"name\", \"status\", \"mismatched\", "
        "\"max_abs\",\n"
        "                       \"worst_index\", \"rel_l2\", \"cosine\"}]}\n" WAIT_HELP "\n"
        "Example:\n"
        "  npyfs export model.safetensors copy.npz\n"
        "  npyfs diff --rtol 1e-5 model.safetensors copy.npz\n",
};

static int add_new_name(struct roster *new_names, const struct roster *old_names,
                        const struct renaming *renaming)
{
    const char *old_name = old_names->items[new_names->count]->name;
    char *name = NULL;
    int rc = renaming_apply(renaming, old_name, &name);
    const struct listed *rival = rc == 0 ? roster_find(new_names, name) : NULL;
    if (rival)
        rc = error_set(EEXIST, "--rename gives both '%s' and '%s' the name '%s'",
                       old_names->items[rival->index]->name, old_name, name);
    if (rc == 0)
        rc = roster_add(new_names, name);
    free(name);
    return rc;
}

static void explain_wrappers(const struct pair *pair, const struct roster *a_names)
{
    const char *names[] = {a_names->items[pair->listed[SIDE_A]->index]->name,
                           pair->listed[SIDE_B]->name};
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        int size = (int)wrapper_size(names[side]);
        if (size > 0)
            complain("no names match, so the prefix '%.*s' of those in %s is ignored", size,
                     names[side], side == SIDE_A ? "A" : "B");
    }
}

/* Says how the names were paired, unless that goes without saying. */
static void explain(const struct pairing *pairing, const struct roster *a_names)
{
    const struct roster *b_names = &pairing->rosters[SIDE_B];
    if (a_names->count == 0 || b_names->count == 0)
        return;
    if (pairing->rule == PAIRED_WITH_GGUF)
        complain("paired the GGUF's tensors with their Hugging Face names and layout");
    if (pairing->rule == PAIRED_NOTHING)
        complain("no names match: A has '%s' and B has '%s'; --rename REGEX=TEXT changes A's",
                 a_names->items[0]->name, b_names->items[0]->name);
    for (size_t i = 0; pairing->rule == PAIRED_PAST_WRAPPERS && i < pairing->count; i++) {
        if (pair_is_whole(&pairing->pairs[i])) {
            explain_wrappers(&pairing->pairs[i], a_names);
            break;
        }
    }
}

static int make_pairs(struct pairing *pairing, const struct arguments *arguments,
                      const struct renaming *renaming)
{
    struct roster new_names = {0};
    int rc = pairing_dequantize(pairing);
    while (rc == 0 && new_names.count < pairing->rosters[SIDE_A].count)
        rc = add_new_name(&new_names, &pairing->rosters[SIDE_A], renaming);
    if (rc == 0)
        rc = pairing_make(pairing, &new_names);
    if (rc == 0 && arguments->count > SIDE_COUNT)
        rc = pairing_narrow(pairing, arguments->operands + SIDE_COUNT,
                            arguments->count - SIDE_COUNT);
    if (rc == 0 && !arguments_has(arguments, "quiet"))
        explain(pairing, &new_names);
    roster_deinit(&new_names);
    return rc;
}

static const struct listed *listed_in_a(const void *item)
{
    const struct pair *pair = item;
    return pair->listed[pair->listed[SIDE_A] ? SIDE_A : SIDE_B];
}

static const struct listed *listed_in_b(const void *item)
{
    const struct pair *pair = item;
    return pair->listed[pair->listed[SIDE_B] ? SIDE_B : SIDE_A];
}

static uint64_t count_work(const struct pairing *pairing)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < pairing->count; i++) {
        npyfs_tensor *tensors[SIDE_COUNT];
        pair_load(pairing, &pairing->pairs[i], tensors);
        npyfs_tensor *a = tensors[SIDE_A], *b = tensors[SIDE_B];
        if (a && b && layout_same_shape(&a->layout, &b->layout))
            bytes = saturating_add(bytes, a->layout.bytes + b->layout.bytes);
        npyfs_tensor_release(a);
        npyfs_tensor_release(b);
    }
    return bytes;
}

static int stop_at_difference(void *context, const char *name, npyfs_tensor *a, npyfs_tensor *b,
                              const npyfs_difference *difference)
{
    (void)context;
    (void)name;
    (void)a;
    (void)b;
    return difference_counts(difference);
}

/* Returns 1 if the sources differ. */
static int compare(struct pairing *pairing, const struct arguments *arguments,
                   struct tolerance tolerance)
{
    if (arguments_has(arguments, "quiet"))
        return diff_run(pairing, tolerance, NULL, stop_at_difference, NULL);
    if (progress_is_wanted() && !print_is_piped())
        progress_start("comparing", count_work(pairing));
    if (arguments_has(arguments, "json"))
        return diff_print_json(pairing, tolerance);
    order_for_people(pairing->pairs, pairing->count, sizeof *pairing->pairs,
                     pairing->leading_side == SIDE_A ? listed_in_a : listed_in_b);
    return diff_print_table(pairing, tolerance);
}

static int run(const struct arguments *arguments, const struct renaming *renaming,
               struct tolerance tolerance)
{
    source_options.dequantize = true;
    struct pairing pairing = {0};
    struct diff_sources sources = {0};
    int rc = diff_sources_list(&sources, arguments->operands, &pairing);
    if (rc == 0)
        rc = make_pairs(&pairing, arguments, renaming);
    if (rc == 0)
        rc = diff_sources_ask(&sources, &pairing);
    diff_sources_deinit(&sources);
    int differs = rc < 0 ? rc : compare(&pairing, arguments, tolerance);
    bool done = conclude(differs < 0 ? differs : print_finish()) == STATUS_DONE;
    pairing_deinit(&pairing);
    return !done ? STATUS_TROUBLE : differs ? STATUS_DIFFER : STATUS_AGREE;
}

int command_diff(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;

    struct tolerance tolerance = {0};
    struct renaming renaming;
    int rc = renaming_init(&renaming, &arguments);
    if (rc == 0)
        rc = arguments_number(&arguments, "rtol", &tolerance.rtol);
    if (rc == 0)
        rc = arguments_number(&arguments, "atol", &tolerance.atol);
    int status = rc < 0 ? complain_of_usage(argv[0], "%s", npyfs_last_error())
                        : run(&arguments, &renaming, tolerance);
    renaming_deinit(&renaming);
    return status;
}
