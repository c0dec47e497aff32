/* Changes to an arena in which jobs offer tensors. A save over an offer goes to its job. */
#include "offer/inside.h"

#include "offer/message.h"
#include "provider/name.h"
#include "tensor/cast.h"
#include "tensor/convert.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What one commit has for one job. */
struct delivery {
    struct manifest *save;
    int fd;
};

struct routing {
    const struct offers *offers;
    const struct census *census;
    struct delivery *deliveries; /* for each job */
    /* The changes that go on to the arena, and where the result of each belongs, if anywhere. */
    struct change *stored;
    struct entry **results;
    size_t stored_count;
};

static bool is_own(const struct offers *offers, const struct offerer *offerer)
{
    struct job *job = job_find(&offerer->contact->mailbox);
    bool own = job && job_belongs_to(job, offers->stored);
    job_release(job);
    return own;
}

/* The offer at a path, or else the copy there that a job stores and wants the saves of. */
static struct offer find_listed(const struct census *census, const char *path)
{
    struct offer offer = census_find(census, path);
    for (size_t i = 0; census && !offer.offerer && i < census->count; i++) {
        const struct manifest *list = census->offerers[i].manifest;
        offer.item = manifest_find(list, &list->stored, path);
        offer.offerer = offer.item ? &census->offerers[i] : NULL;
    }
    return offer;
}

/* Gives nothing for a file of this handle's own job, which stores what it likes. */
static struct offer find_target(const struct offers *offers, const struct census *census,
                                const char *path)
{
    struct offer offer = find_listed(census, path);
    return offer.item && is_own(offers, offer.offerer) ? (struct offer){0} : offer;
}

static int busy(struct offer offer, const char *path, const char *consequence)
{
    return error_set(EBUSY, "process %d offers %s%s, %s",
                     offer.offerer->contact->mailbox.board->pid, offer.item ? "" : "tensors in ",
                     offer.item ? offer.item->name : path, consequence);
}

static int check_saves_are_wanted(struct offer offer)
{
    if (offer.item->flags & (ITEM_TAKES_SAVES | ITEM_NOTES_SAVES | ITEM_STORED))
        return 0;
    return busy(offer, NULL, "and takes no saves over it");
}

/* Whether a file of `count` arrays, the first of which has `layout`, may be saved over an item. */
static int check_save(struct offer offer, uint64_t count, const struct layout *layout)
{
    const struct item *item = offer.item;
    if (!(item->flags & ITEM_TAKES_SAVES))
        return check_saves_are_wanted(offer);
    if (count != 1 || !layout)
        return error_set(EINVAL, "found %ju arrays for the job's tensor %s, expected one",
                         (uintmax_t)count, item->name);
    const struct layout *held = &item->tensor->layout;
    if (layout_same_shape(layout, held) && cast_reads(layout->dtype) && cast_writes(held->dtype))
        return 0;
    return convert_check(layout, held);
}

/* Refusing the open tells a shell, which would not notice that a close had failed. */
int offers_writable(npyfs_provider *provider, const char *path)
{
    struct offers *offers = offers_of(provider);
    struct census *census = NULL;
    int rc = provider_writable(offers->stored, path);
    if (rc == 0 && path_is_tensor(path))
        rc = offers_census(offers, &census);
    struct offer offer = find_target(offers, census, path);
    if (offer.item)
        rc = check_saves_are_wanted(offer);
    census_release(census);
    return rc;
}

int offers_allocate(npyfs_provider *provider, const char *path, const struct layout *layout,
                    npyfs_tensor **out_draft)
{
    struct offers *offers = offers_of(provider);
    struct census *census;
    int rc = offers_census(offers, &census);
    struct offer offer = find_target(offers, census, path);
    if (offer.item)
        rc = check_save(offer, 1, layout);
    census_release(census);
    return rc < 0 ? rc : provider_allocate(offers->stored, path, layout, out_draft);
}

static void pass_on(struct routing *routing, struct change change, struct entry *result)
{
    routing->results[routing->stored_count] = result;
    routing->stored[routing->stored_count++] = change;
}

/* A new entry's folder may so far be there only because a job offers tensors in it. */
static int pass_on_with_parents(struct routing *routing, struct change *change, const char *path)
{
    char *parent = strndup(path, path_parent_size(path));
    if (!parent)
        return error_no_memory();
    struct offer offer = census_find(routing->census, parent);
    free(parent);
    struct change passed = *change;
    passed.flags |= offer.offerer && !offer.item ? CHANGE_PARENTS : 0;
    pass_on(routing, passed, &change->result);
    return 0;
}

/* The values of a slice go under the name with its index. */
static int add_values(struct manifest *save, const struct item *item, const char *index,
                      npyfs_tensor *values)
{
    struct text name = {0};
    text_add_format(&name, "%s%s", item->name, index ? index : "");
    int rc = text_status(&name);
    if (rc == 0)
        rc = manifest_add(save, name.data, ITEM_FILLED, values);
    text_deinit(&name);
    return rc;
}

/* `tensor` is the first of `count` arrays, or NULL. `index` and `part` are as in a change. */
static int deliver(struct routing *routing, struct offer offer, uint64_t count,
                   npyfs_tensor *tensor, const char *index, npyfs_tensor *part)
{
    const struct item *item = offer.item;
    int rc = check_save(offer, count, tensor ? &tensor->layout : NULL);
    if (rc < 0)
        return error_prefix(rc, "%s", item->path);
    if (!(item->flags & (ITEM_TAKES_SAVES | ITEM_NOTES_SAVES)))
        return 0;
    struct manifest **save = &routing->deliveries[offer.offerer - routing->census->offerers].save;
    if (!*save && (rc = manifest_new(save)) < 0)
        return rc;
    return item->flags & ITEM_TAKES_SAVES ? add_values(*save, item, index, index ? part : tensor)
                                          : manifest_add(*save, item->name, 0, item->tensor);
}

/* A rename onto a job's tensor is how careful writers save. */
static int deliver_file(struct routing *routing, struct offer offer, const char *path)
{
    struct content *content;
    npyfs_tensor *tensor = NULL;
    int rc = provider_open(routing->offers->stored, path, &content);
    if (rc == 0 && content->entry.array_count > 0)
        rc = content->ops->array(content, 0, &tensor);
    if (rc == 0)
        rc = deliver(routing, offer, content->entry.array_count, tensor, NULL, NULL);
    npyfs_tensor_release(tensor);
    content_release(content);
    return rc;
}

static int route_rename(struct routing *routing, struct change *change)
{
    struct offer source = census_find(routing->census, change->path);
    if (source.offerer)
        return busy(source, change->path, "which cannot be moved");
    struct offer target = find_target(routing->offers, routing->census, change->target);
    if (!target.offerer)
        return pass_on_with_parents(routing, change, change->target);
    if (change->flags & CHANGE_EXCLUSIVE)
        return error_set(EEXIST, "%s exists already", change->target);
    if (!target.item || change->flags & CHANGE_EXCHANGE)
        return busy(target, change->target, "which cannot be replaced");

    int rc = deliver_file(routing, target, change->path);
    if (rc < 0 || target.item->flags & ITEM_STORED)
        return rc < 0 ? rc : pass_on_with_parents(routing, change, change->target);
    struct change removal = *change;
    removal.kind = CHANGE_REMOVE_FILE;
    pass_on(routing, removal, NULL);
    change->result = offer_entry(target);
    return 0;
}

/*
 * A change that expects a stamp was made from an older copy. Unless it says which part is new, the
 * rest would undo the job's steps since then. The arena itself checks the stamp of a stored copy.
 */
static int check_undoes_nothing(struct offer offer, const struct change *change)
{
    const struct item *item = offer.item;
    if (!(item->flags & ITEM_TAKES_SAVES) || !change->expected_stamp || change->index ||
        item->tensor->layout.rank == 0)
        return 0;
    if (item->flags & ITEM_AT_REST &&
        (item->flags & ITEM_STORED || offer_was_served_as(offer, change->expected_stamp)))
        return 0;
    return busy(offer, NULL,
                "and may have changed it since it was read; write a slice, or pause the job first");
}

static int deliver_put(struct routing *routing, struct offer offer, const struct change *change)
{
    npyfs_tensor *first = change->tensor_count ? change->tensors[0] : NULL;
    int rc = check_undoes_nothing(offer, change);
    return rc < 0
               ? rc
               : deliver(routing, offer, change->tensor_count, first, change->index, change->part);
}

static int route_to_file(struct routing *routing, struct offer offer, struct change *change)
{
    bool stored = offer.item->flags & ITEM_STORED;
    bool creates = change->kind == CHANGE_MAKE_FOLDER || change->flags & CHANGE_EXCLUSIVE;
    int rc = 0;
    if (creates && !stored)
        rc = error_set(EEXIST, "%s exists already", change->path);
    else if (change->kind == CHANGE_PUT)
        rc = deliver_put(routing, offer, change);
    else if (!stored && change->kind != CHANGE_SET_ATTRIBUTES)
        rc = busy(offer, NULL, "which cannot be removed or added to");
    if (rc == 0 && stored)
        return pass_on_with_parents(routing, change, change->path);
    change->result = offer_entry(offer);
    /* The writer's next change is still made from the same copy. */
    if (change->expected_stamp)
        change->result.stamp = change->expected_stamp;
    return rc;
}

static int route_to_folder(struct routing *routing, struct change *change)
{
    if (change->kind == CHANGE_REMOVE_FOLDER)
        return error_set(ENOTEMPTY, "a job offers tensors in %s", change->path);
    if (change->kind == CHANGE_MAKE_FOLDER && !(change->flags & CHANGE_LENIENT))
        return error_set(EEXIST, "%s exists already", change->path);
    if (change->kind != CHANGE_MAKE_FOLDER && change->kind != CHANGE_SET_ATTRIBUTES)
        return error_set(EISDIR, "%s is a folder, not a file", change->path);
    /* Only a folder that is stored can keep attributes. */
    struct change making = {CHANGE_MAKE_FOLDER, CHANGE_PARENTS | CHANGE_LENIENT,
                            .path = change->path};
    pass_on(routing, making, NULL);
    pass_on(routing, *change, &change->result);
    return 0;
}

static int route(struct routing *routing, struct change *change)
{
    if (change->kind == CHANGE_RENAME)
        return route_rename(routing, change);
    /* A removal never looks as if it had worked, even to the job itself. */
    struct offer offer = change->kind == CHANGE_REMOVE_FILE
                             ? census_find(routing->census, change->path)
                             : find_target(routing->offers, routing->census, change->path);
    if (!offer.offerer)
        return pass_on_with_parents(routing, change, change->path);
    return offer.item ? route_to_file(routing, offer, change) : route_to_folder(routing, change);
}

/* One save may always wait, so that nothing keeps a user from ending a pause. */
static int check_queue(const struct offers *offers, const struct mailbox *mailbox, int fd)
{
    struct usage usage;
    struct stat status;
    uint64_t queued;
    int rc = mailbox_measure(mailbox, MAILBOX_SAVE, &queued);
    if (rc < 0 || queued == 0 || (rc = provider_usage(offers->stored, &usage)) < 0)
        return rc;
    if (fstat(fd, &status) < 0)
        return error_from_errno("cannot examine a save");
    if (queued + (uint64_t)status.st_size <= usage.capacity - min_u64(usage.used, usage.capacity))
        return 0;
    return error_set(ENOSPC,
                     "no room for another save: process %d has yet to take %ju bytes of them",
                     mailbox->board->pid, (uintmax_t)queued);
}

static int write_saves(struct routing *routing)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < routing->census->count; i++) {
        struct delivery *delivery = &routing->deliveries[i];
        if (!delivery->save)
            continue;
        const struct mailbox *mailbox = &routing->census->offerers[i].contact->mailbox;
        rc = delivery->fd = mailbox_new_file(mailbox);
        if (rc >= 0)
            rc = message_write(delivery->fd, delivery->save, (struct message_header){0});
        if (rc == 0)
            rc = check_queue(routing->offers, mailbox, delivery->fd);
    }
    return rc;
}

static int post_saves(const struct routing *routing)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < routing->census->count; i++) {
        const struct delivery *delivery = &routing->deliveries[i];
        uint64_t number;
        if (delivery->save)
            rc = mailbox_post(&routing->census->offerers[i].contact->mailbox, delivery->fd,
                              MAILBOX_SAVE, &number);
        if (rc == -ENOENT)
            rc = error_set(ESRCH, "the job ended before it got %s", delivery->save->items->name);
    }
    return rc;
}

/* The saves are written before the commit and posted after it, so a failure seldom leaves a part.
 */
static int route_and_commit(struct routing *routing, struct change *changes, size_t count,
                            uint64_t *out_version)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = route(routing, &changes[i]);
    if (rc == 0)
        rc = write_saves(routing);
    if (rc == 0)
        rc = provider_commit(routing->offers->stored, routing->stored, routing->stored_count,
                             out_version);
    for (size_t i = 0; rc == 0 && i < routing->stored_count; i++)
        if (routing->results[i])
            *routing->results[i] = routing->stored[i].result;
    return rc < 0 ? rc : post_saves(routing);
}

int offers_commit(npyfs_provider *provider, struct change *changes, size_t count,
                  uint64_t *out_version)
{
    struct offers *offers = offers_of(provider);
    struct census *census;
    int rc = offers_census(offers, &census);
    if (rc < 0 || !census)
        return rc < 0 ? rc : provider_commit(offers->stored, changes, count, out_version);

    /* One change can become two. */
    struct routing routing = {offers,
                              census,
                              calloc(census->count, sizeof *routing.deliveries),
                              calloc(count + 1, 2 * sizeof *routing.stored),
                              calloc(count + 1, 2 * sizeof(struct entry *)),
                              0};
    for (size_t i = 0; routing.deliveries && i < census->count; i++)
        routing.deliveries[i].fd = -1;
    rc = routing.deliveries && routing.stored && routing.results
             ? route_and_commit(&routing, changes, count, out_version)
             : error_no_memory();
    for (size_t i = 0; routing.deliveries && i < census->count; i++) {
        manifest_release(routing.deliveries[i].save);
        if (routing.deliveries[i].fd >= 0)
            close(routing.deliveries[i].fd);
    }
    free(routing.deliveries);
    free(routing.stored);
    free(routing.results);
    census_release(census);
    return rc;
}
