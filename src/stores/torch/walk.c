/*
 * Dicts, lists, tuples and the attributes of objects become folders. Within a module the parts are
 * joined by dots instead, which gives the names of its state_dict.
 *
 * A container that is referred to twice is shown twice, as Python would show it. So that this stays
 * linear, one that leads to a cycle is shown only where it is met first, a large one that holds no
 * tensor is not entered again, and the rest draws on a budget.
 */
#include "stores/torch/walk.h"

#include "base/util.h"
#include "provider/name.h"
#include "stores/torch/metadata.h"
#include "stores/torch/ndarray.h"
#include "stores/torch/rebuild.h"

#include <inttypes.h>
#include <string.h>

/* The budget, in about the bytes that are kept or handled. Real checkpoints use a tenth. */
#define BUDGET_BASE (16 * MIB)
#define BUDGET_PER_BYTE 16
enum {
    COST_VISIT = 4,
    COST_TENSOR = 64,
    COST_SMALL = 512
};

enum mark {
    MARK_FREE,
    MARK_OPEN,
    MARK_SPENT
};

struct walk {
    struct index *index;
    struct storage_set *storages;
    struct text name;
    uint64_t cost;
    uint64_t budget;
    /* How many of each have been met so far. */
    uint64_t tensors;
    uint64_t cycles;
    uint64_t clashes;
};

/* How a value was reached. */
struct route {
    unsigned depth;
    bool named;     /* the name has a part, if only an empty one */
    bool dotted;    /* the next part follows a dot */
    bool in_module; /* the keys are a module's attributes or members */
    bool quiet;     /* plain values here are no metadata */
};

static int visit(struct walk *walk, struct value value, struct route route);

/* Keys that have no plain spelling go by their position. */
static void add_key(struct text *name, struct value key, size_t position)
{
    if (key.kind == VALUE_OBJECT)
        key = ndarray_scalar(key);
    if (key.kind == VALUE_STRING || key.kind == VALUE_BYTES)
        text_add(name, key.bytes, key.size);
    else if (key.kind == VALUE_INT)
        text_add_format(name, "%" PRId64, key.integer);
    else if (key.kind == VALUE_FLOAT)
        text_add_format(name, "%.15g", key.real);
    else if (key.kind == VALUE_BOOL)
        text_add_string(name, key.integer ? "True" : "False");
    else if (key.kind == VALUE_NONE)
        text_add_string(name, "None");
    else
        text_add_format(name, "%zu", position);
}

static int visit_child(struct walk *walk, struct value key, size_t position, struct value child,
                       struct route route)
{
    walk->cost += COST_VISIT;
    if (route.quiet && child.kind < VALUE_PERSISTENT)
        return 0;
    size_t size = walk->name.size;
    if (route.named)
        text_add_string(&walk->name, route.dotted ? "." : "/");
    add_key(&walk->name, key, position);
    walk->cost += walk->name.size - size;

    route.named = true;
    route.dotted = route.in_module;
    int rc = text_status(&walk->name);
    if (rc == 0)
        rc = visit(walk, child, route);
    text_truncate(&walk->name, size);
    return rc;
}

static bool holds_members(struct value key)
{
    return value_is_string(key, "_parameters") || value_is_string(key, "_buffers") ||
           value_is_string(key, "_modules");
}

static int visit_entry(struct walk *walk, struct value key, size_t position, struct value child,
                       struct route route)
{
    if (route.in_module && holds_members(key))
        return visit(walk, child, route);
    /* Every state_dict has this attribute, with a version number for each layer. */
    route.quiet |= value_is_string(key, "_metadata");
    return visit_child(walk, key, position, child, route);
}

static int visit_dict(struct walk *walk, struct value dict, struct route route)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < value_count(dict); i += 2)
        rc = visit_entry(walk, value_item(dict, i), i / 2, value_item(dict, i + 1), route);
    return rc;
}

static int visit_sequence(struct walk *walk, struct value sequence, struct route route)
{
    route.quiet |= value_count(sequence) > METADATA_MAX_LIST;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < value_count(sequence); i++)
        rc = visit_child(walk, (struct value){0}, i, value_item(sequence, i), route);
    return rc;
}

static int visit_arguments(struct walk *walk, struct value object, struct route route)
{
    struct value arguments = value_part(object, OBJECT_ARGUMENTS), first = value_item(arguments, 0);
    int rc = 0;
    /* Python 2 gives an OrderedDict its items as a list of pairs. */
    if (value_is_call(object, "collections", "OrderedDict") && first.kind == VALUE_LIST) {
        for (size_t i = 0; rc == 0 && i < value_count(first); i++) {
            struct value pair = value_item(first, i);
            rc = visit_entry(walk, value_item(pair, 0), i, value_item(pair, 1), route);
        }
        return rc;
    }
    /* A call with one container mostly converts it: set(list), Counter(dict). */
    bool converts =
        (value_count(arguments) == 1 && (first.kind == VALUE_LIST || first.kind == VALUE_DICT)) ||
        value_is_call(object, "torch", "restore_type_tag");
    route.quiet = true;
    return visit(walk, converts ? first : arguments, route);
}

static bool is_module(struct walk *walk, struct value object)
{
    struct value state = value_part(object, OBJECT_STATE);
    walk->cost += value_count(state);
    return value_lookup(state, "_modules").kind != VALUE_ABSENT ||
           value_global_in(value_part(object, OBJECT_CALLEE), "__torch__").kind != VALUE_ABSENT;
}

/* Dicts whose keys are also attributes (EasyDict, ModelOutput) are saved with all of them twice. */
static bool repeats_items(struct walk *walk, struct value state, struct value dict)
{
    size_t matched = 0;
    if (state.kind != VALUE_DICT || dict.kind != VALUE_DICT)
        return false;
    walk->cost += value_count(state);
    for (size_t i = 1; i < value_count(state); i += 2) {
        struct value attribute = value_item(state, i), item = value_item(dict, 2 * matched + 1);
        if (attribute.kind == item.kind && attribute.integer == item.integer)
            matched++;
        else if (attribute.kind >= VALUE_PERSISTENT)
            return false;
    }
    return matched > 0;
}

static int visit_object(struct walk *walk, struct value object, struct route route)
{
    struct value state = value_part(object, OBJECT_STATE), dict = value_part(object, OBJECT_DICT);
    if (is_module(walk, object))
        route.in_module = route.quiet = true;
    int rc = visit_arguments(walk, object, route);
    if (rc == 0)
        rc = visit(walk, value_part(object, OBJECT_LIST), route);
    if (rc == 0)
        rc = visit(walk, dict, route);
    if (rc < 0 || repeats_items(walk, state, dict))
        return rc;

    /* An object with __slots__ has two sets of attributes. */
    struct value own = value_item(state, 0), slots = value_item(state, 1);
    if (state.kind == VALUE_TUPLE && value_count(state) == 2 && slots.kind == VALUE_DICT &&
        (own.kind == VALUE_DICT || own.kind == VALUE_NONE)) {
        rc = own.kind == VALUE_DICT ? visit(walk, own, route) : 0;
        state = slots;
    }
    route.quiet |= state.kind != VALUE_DICT;
    return rc < 0 ? rc : visit(walk, state, route);
}

/* Keys such as 1 and "1" give one name. The later tensor gets a suffix. */
static int add_found(struct walk *walk, const struct found *found)
{
    struct index_item item = found->item;
    item.layout = &found->layout;
    item.input = walk->storages->input;
    item.extra = found->extra;

    struct text *name = &walk->name;
    size_t size = name->size;
    int rc;
    while ((rc = index_has(walk->index, name->data, name->size)) > 0) {
        text_truncate(name, size);
        text_add_format(name, "~%" PRIu64, ++walk->clashes);
        walk->cost += name->size;
        if ((rc = text_status(name)) < 0)
            return rc;
    }
    item.name = name->data;
    item.name_size = name->size;
    rc = rc < 0 ? error_prefix(rc, "tensor %s", name->data) : index_add(walk->index, &item);
    text_truncate(name, size);
    return rc;
}

static int add_tensor(struct walk *walk, struct value value)
{
    struct found found = {0};
    int rc = rebuild_describe(walk->storages, value, &found);
    walk->tensors++;
    walk->cost += COST_TENSOR + walk->name.size + found.item.extra_size;
    if (rc == 0) {
        rc = add_found(walk, &found);
    } else if (rc == -ENOTSUP) {
        index_skip(walk->index, walk->name.data, walk->name.size, "%s", npyfs_last_error());
        rc = 0;
    } else {
        rc = error_prefix(rc, "tensor %s", walk->name.data);
    }
    found_deinit(&found);
    return rc;
}

static int visit_tensor(struct walk *walk, struct value value, struct route route)
{
    if (!route.named) {
        /* A tensor that was saved by itself takes the name of its file. */
        const char *leaf = path_leaf(walk->storages->input->path);
        text_add(&walk->name, leaf, path_stem_size(leaf));
    }
    int rc = text_status(&walk->name);
    if (rc < 0 || (rc = add_tensor(walk, value)) < 0)
        return rc;
    route.named = route.quiet = true;
    return visit(walk, rebuild_attributes(value), route);
}

static int visit_node(struct walk *walk, struct value value, struct route route)
{
    switch (value.kind) {
    case VALUE_TUPLE:
    case VALUE_LIST:
        return visit_sequence(walk, value, route);
    case VALUE_DICT:
        return visit_dict(walk, value, route);
    case VALUE_OBJECT:
        return visit_object(walk, value, route);
    default:
        return 0;
    }
}

static int check_limits(const struct walk *walk, struct route route)
{
    if (walk->cost > walk->budget)
        return error_set(EFBIG,
                         "the pickle expands through shared references past the limit of %d times "
                         "its size",
                         BUDGET_PER_BYTE);
    if (route.depth > WALK_MAX_DEPTH)
        return error_set(EFBIG, "the pickle's values nest deeper than the limit of %d",
                         WALK_MAX_DEPTH);
    return 0;
}

static int visit(struct walk *walk, struct value value, struct route route)
{
    walk->cost += COST_VISIT;
    route.depth++;
    int rc = check_limits(walk, route);
    if (rc < 0)
        return rc;
    struct value plain = value.kind == VALUE_OBJECT ? ndarray_scalar(value) : value;
    if (value.kind < VALUE_PERSISTENT || (value.kind == VALUE_OBJECT && plain.kind != VALUE_ABSENT))
        return route.quiet || !route.named ? 0 : metadata_add(walk->index, &walk->name, plain);

    struct value_node *node = value.node;
    if (node->mark != MARK_FREE) {
        walk->cycles += node->mark == MARK_OPEN;
        return 0;
    }
    uint64_t cost = walk->cost, tensors = walk->tensors, cycles = walk->cycles;
    bool tensor = rebuild_probe(value);
    node->mark = MARK_OPEN;
    rc = tensor ? visit_tensor(walk, value, route) : visit_node(walk, value, route);
    bool barren = walk->tensors == tensors && walk->cost - cost > COST_SMALL;
    node->mark = !tensor && (barren || walk->cycles > cycles) ? MARK_SPENT : MARK_FREE;
    return rc;
}

int walk_pickle(struct index *index, struct storage_set *storages, const struct pickle *pickle,
                const char *folder)
{
    struct walk walk = {.index = index,
                        .storages = storages,
                        .budget = BUDGET_BASE + (uint64_t)pickle->size * BUDGET_PER_BYTE};
    text_add_string(&walk.name, folder);
    int rc = text_status(&walk.name);
    if (rc == 0)
        rc = visit(&walk, pickle->root, (struct route){.named = *folder != '\0'});
    text_deinit(&walk.name);
    return rc;
}
