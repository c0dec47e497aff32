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
#include "stores/format.h"
#include "stores/torch/metadata.h"
#include "stores/torch/ndarray.h"
#include "stores/torch/rebuild.h"
#include "stores/torch/unnamed.h"

#include <inttypes.h>
#include <string.h>

/*
 * The budget, in about the bytes that are kept or handled. Real checkpoints use a tenth. All the
 * pickles of a store share the base.
 */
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

static struct route into_module(struct route route)
{
    route.in_module = route.quiet = true;
    return route;
}

/* torch.fx rebuilds a module from its attributes, which are the first argument. */
static bool rebuilds_graph(struct value callee)
{
    return value_starts_with(value_global_in(callee, "torch.fx"), "reduce_");
}

/* torch.compile wraps a module in one whose state_dict has it under this name. */
static int visit_compiled(struct walk *walk, struct value module, struct route route)
{
    static const char name[] = "_orig_mod";
    struct value key = {.kind = VALUE_STRING, .size = sizeof name - 1, .bytes = name};
    return visit_child(walk, key, 0, module, into_module(route));
}

static int visit_arguments(struct walk *walk, struct value object, struct route route)
{
    struct value arguments = value_part(object, OBJECT_ARGUMENTS), first = value_item(arguments, 0);
    if (rebuilds_graph(value_part(object, OBJECT_CALLEE)) && index_renames(walk->index))
        return visit(walk, first, into_module(route));
    if (value_is_call(object, "torch._dynamo", "OptimizedModule") && first.kind == VALUE_OBJECT &&
        index_renames(walk->index))
        return visit_compiled(walk, first, route);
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

/* An object with __slots__ has two sets of attributes. */
static bool has_slots(struct value state)
{
    struct value own = value_item(state, 0);
    return state.kind == VALUE_TUPLE && value_count(state) == 2 &&
           value_item(state, 1).kind == VALUE_DICT &&
           (own.kind == VALUE_DICT || own.kind == VALUE_NONE);
}

static int visit_state(struct walk *walk, struct value state, struct route route)
{
    int rc = 0;
    if (has_slots(state)) {
        rc = value_item(state, 0).kind == VALUE_DICT ? visit(walk, value_item(state, 0), route) : 0;
        state = value_item(state, 1);
    }
    route.quiet |= state.kind != VALUE_DICT;
    return rc < 0 ? rc : visit(walk, state, route);
}

static int visit_object(struct walk *walk, struct value object, struct route route)
{
    struct value state = value_part(object, OBJECT_STATE), dict = value_part(object, OBJECT_DICT);
    if (is_module(walk, object))
        route = into_module(route);
    int rc = visit_arguments(walk, object, route);
    if (rc == 0)
        rc = visit(walk, value_part(object, OBJECT_LIST), route);
    if (rc == 0)
        rc = visit(walk, dict, route);
    return rc < 0 || repeats_items(walk, state, dict) ? rc : visit_state(walk, state, route);
}

/* Warns of the value at the present name, with this thread's error as the reason. */
static void leave_out(struct walk *walk, struct value value)
{
    unnamed_dismiss(value);
    walk->cost += COST_TENSOR + walk->name.size;
    index_skip(walk->index, walk->name.data, walk->name.size, "%s", npyfs_last_error());
}

typedef int describe_fn(struct storage_set *storages, struct value value, struct found *found);

static int add_tensor(struct walk *walk, struct value value, describe_fn *describe)
{
    struct found found = {0};
    int rc = describe(walk->storages, value, &found);
    walk->tensors++;
    walk->cost += COST_TENSOR + walk->name.size + found.extra.size;
    struct index_item item = found_item(&found, walk->storages->input);
    if (found.addition && !index_allows_additions(walk->index)) {
        rc = 0;
    } else if (rc == 0) {
        rc = index_add_numbered(walk->index, &item, &walk->name, &walk->clashes);
    } else if (rc == -ENOTSUP || (found.addition && !is_lack_of_resources(rc))) {
        leave_out(walk, value);
        rc = 0;
    } else {
        rc = error_prefix(rc, "tensor %s", walk->name.data);
    }
    found_deinit(&found);
    return rc;
}

/* Like a list, except that a scalar stands for its one element. */
static int visit_objects(struct walk *walk, struct value items, bool scalar, struct route route)
{
    if (!index_allows_additions(walk->index))
        return 0;
    uint64_t tensors = walk->tensors;
    int rc = visit(walk, scalar ? value_item(items, 0) : items, route);
    /* At the root, whoever asked for the walk has the word. */
    if (rc == 0 && walk->tensors == tensors && route.depth > 1) {
        error_record("found a NumPy array of objects with no array among them");
        walk->tensors++;
        leave_out(walk, items);
    }
    return rc;
}

static int add_mask(struct walk *walk, struct value value)
{
    size_t size = walk->name.size;
    text_add_string(&walk->name, "/mask");
    int rc = text_status(&walk->name);
    if (rc == 0)
        rc = add_tensor(walk, value, ndarray_describe_mask);
    text_truncate(&walk->name, size);
    return rc;
}

static int visit_tensor(struct walk *walk, struct value value, struct route route)
{
    bool scalar;
    struct value objects = ndarray_objects(value, &scalar);
    if (objects.kind != VALUE_ABSENT) {
        ndarray_account_for(value);
        return visit_objects(walk, objects, scalar, route);
    }
    if (!route.named) {
        /* A tensor that was saved by itself takes the name of its file. */
        const struct member *stream = walk->storages->stream;
        const char *leaf = path_leaf(walk->storages->input->path);
        text_add(&walk->name, leaf, file_stem_size(leaf, stream && stream->extent.deflated));
    }
    int rc = text_status(&walk->name);
    if (rc < 0 || (rc = add_tensor(walk, value, rebuild_describe)) < 0)
        return rc;
    if (ndarray_is_masked(value))
        return add_mask(walk, value);

    route.named = route.quiet = true;
    struct value attributes = rebuild_attributes(value);
    return has_slots(attributes) && index_renames(walk->index)
               ? visit_state(walk, attributes, route)
               : visit(walk, attributes, route);
}

/* The first release showed the arrays among the parts of such an object, such as a fill value. */
static int visit_further_tensor(struct walk *walk, struct value value, struct route route)
{
    size_t size = walk->name.size;
    int rc = index_allows_additions(walk->index) ? visit_tensor(walk, value, route) : 0;
    text_truncate(&walk->name, size);
    /* Only its own formats have no blobs. */
    bool had_names = !walk->storages->stream && !index_renames(walk->index);
    return rc == 0 && had_names ? visit_object(walk, value, route) : rc;
}

/* An id of torch.package is ("reduce_package", number, function, arguments). */
static int visit_persistent(struct walk *walk, struct value id, struct route route)
{
    struct value tag = value_item(id, 0), arguments = value_item(id, 3);
    route.quiet = true;
    if (value_is_string(tag, "reduce_package") && index_allows_additions(walk->index))
        return rebuilds_graph(value_item(id, 2))
                   ? visit(walk, value_item(arguments, 0), into_module(route))
                   : visit(walk, arguments, route);
    /* Old checkpoints refer so to the class of a module. */
    if (!value_is_string(tag, "module")) {
        error_record("found a value that is kept outside the pickle");
        leave_out(walk, id);
    }
    return 0;
}

static int visit_other_object(struct walk *walk, struct value object, struct route route)
{
    uint64_t tensors = walk->tensors;
    int rc = visit_object(walk, object, route);
    if (rc == 0 && walk->tensors == tensors && ndarray_resembles(object)) {
        struct value callee = value_part(object, OBJECT_CALLEE);
        error_record("found an array of the unknown class %s.%s",
                     value_text(value_item(callee, 0)).text,
                     value_text(value_item(callee, 1)).text);
        walk->tensors++;
        leave_out(walk, object);
    }
    return rc;
}

static int visit_node(struct walk *walk, struct value value, struct route route)
{
    if (rebuild_probe_further(value))
        return visit_further_tensor(walk, value, route);
    switch (value.kind) {
    case VALUE_TUPLE:
    case VALUE_LIST:
        return visit_sequence(walk, value, route);
    case VALUE_DICT:
        return visit_dict(walk, value, route);
    case VALUE_OBJECT:
        return visit_other_object(walk, value, route);
    default:
        return visit_persistent(walk, value_item(value, 0), route);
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
    uint64_t *overdraft = index_overdraft(index), own = (uint64_t)pickle->size * BUDGET_PER_BYTE;
    struct walk walk = {
        .index = index, .storages = storages, .budget = own + BUDGET_BASE - *overdraft};
    text_add_string(&walk.name, folder);
    int rc = text_status(&walk.name);
    if (rc == 0)
        rc = visit(&walk, pickle->root, (struct route){.named = *folder != '\0'});
    if (rc == 0)
        unnamed_warn(index, storages->input->path, pickle);
    *overdraft = min_u64(*overdraft + walk.cost - min_u64(walk.cost, own), BUDGET_BASE);
    storages->arrays_met += walk.tensors;
    text_deinit(&walk.name);
    return rc;
}
