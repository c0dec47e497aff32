#include "offer/census.h"

#include "base/table.h"
#include "base/util.h"
#include "offer/message.h"

#include <stdlib.h>
#include <unistd.h>

/* An arena counts its own stamps up from 1, and never gets this far. */
#define FIRST_STAMP (UINT64_C(1) << 62)

static int census_new(size_t capacity, struct census **out_census)
{
    *out_census = calloc(1, sizeof **out_census + capacity * sizeof(struct offerer));
    if (!*out_census)
        return error_no_memory();
    refs_init(&(*out_census)->refs);
    return 0;
}

struct census *census_retain(struct census *census)
{
    if (census)
        refs_take(&census->refs);
    return census;
}

static void offerer_deinit(struct offerer *offerer)
{
    manifest_release(offerer->manifest);
    if (offerer->contact && refs_drop(&offerer->contact->refs)) {
        mailbox_close(&offerer->contact->mailbox);
        free(offerer->contact);
    }
    *offerer = (struct offerer){0};
}

void census_release(struct census *census)
{
    if (!census || !refs_drop(&census->refs))
        return;
    for (size_t i = 0; i < census->count; i++)
        offerer_deinit(&census->offerers[i]);
    free(census);
}

static struct offerer offerer_retain(struct offerer offerer)
{
    refs_take(&offerer.contact->refs);
    manifest_retain(offerer.manifest);
    return offerer;
}

int census_copy(const struct census *census, struct census **out_copy)
{
    int rc = census_new(census->count, out_copy);
    for (size_t i = 0; rc == 0 && i < census->count; i++)
        (*out_copy)->offerers[(*out_copy)->count++] = offerer_retain(census->offerers[i]);
    return rc;
}

static int open_contact(int arena, uint64_t id, struct contact **out_contact)
{
    *out_contact = malloc(sizeof **out_contact);
    if (!*out_contact)
        return error_no_memory();
    refs_init(&(*out_contact)->refs);
    return mailbox_open(&(*out_contact)->mailbox, arena, id);
}

static int read_list(struct offerer *offerer)
{
    manifest_release(offerer->manifest);
    offerer->manifest = NULL;
    int fd = mailbox_open_file(&offerer->contact->mailbox, MAILBOX_LIST);
    if (fd < 0)
        return fd;
    int rc = message_read(fd, NULL, &offerer->manifest);
    close(fd);
    return rc;
}

/* -ENOENT for a job that has ended or has not listed anything. */
static int read_offerer(int arena, uint64_t id, const struct census *known, struct offerer *offerer)
{
    for (size_t i = 0; known && i < known->count; i++) {
        const struct mailbox *mailbox = &known->offerers[i].contact->mailbox;
        if (mailbox->id == id && mailbox_is_alive(mailbox)) {
            *offerer = offerer_retain(known->offerers[i]);
            return offerer->manifest->serial >= mailbox->board->list ? 0 : read_list(offerer);
        }
    }
    int rc = open_contact(arena, id, &offerer->contact);
    return rc < 0 ? rc : read_list(offerer);
}

int census_read(int arena, struct census *known, struct census **out_census)
{
    *out_census = NULL;
    struct census *census = NULL;
    struct numbers ids;
    int rc = mailbox_find_all(arena, &ids);
    if (rc == 0 && ids.count > 0)
        rc = census_new(ids.count, &census);
    for (size_t i = ids.count; rc == 0 && i-- > 0;) {
        struct offerer *offerer = &census->offerers[census->count];
        rc = read_offerer(arena, ids.values[i], known, offerer);
        if (rc == 0)
            census->count++;
        else
            offerer_deinit(offerer);
        /* A user who may only read the arena cannot ask for anything, and so sees no offers. */
        if (rc == -ENOENT || rc == -EACCES || rc == -EROFS)
            rc = 0;
    }
    free(ids.values);
    if (rc == 0 && census && census->count > 0)
        *out_census = census;
    else
        census_release(census);
    return rc == -EACCES ? 0 : rc;
}

struct offer census_find(const struct census *census, const char *path)
{
    for (size_t i = 0; census && *path && i < census->count; i++) {
        const struct manifest *manifest = census->offerers[i].manifest;
        uint32_t node;
        if (tree_find(&manifest->offered, path, &node)) {
            uint32_t number = manifest->offered.nodes[node].value;
            return (struct offer){&census->offerers[i],
                                  number ? &manifest->items[number - 1] : NULL};
        }
    }
    return (struct offer){0};
}

/* The stamps of a job's files follow this one, in the order of its lists and answers. */
static uint64_t first_stamp(const struct mailbox *mailbox)
{
    return FIRST_STAMP + (hash_keyed(mailbox->id, "", 0) >> 3);
}

bool offer_was_served_as(struct offer offer, uint64_t stamp)
{
    const struct mailbox *mailbox = &offer.offerer->contact->mailbox;
    uint64_t serial = (stamp - first_stamp(mailbox)) / MANIFEST_MAX_ITEMS;
    return serial > offer.offerer->manifest->serial && serial <= mailbox->board->serial;
}

struct entry offer_entry(struct offer offer)
{
    const struct mailbox *mailbox = &offer.offerer->contact->mailbox;
    const struct manifest *manifest = offer.offerer->manifest;
    const struct item *item = offer.item;
    /* A list outlasts many steps, and so has no version of its own. Its folders do not change. */
    bool live = item && manifest->version == 0;
    int64_t time_ns = live ? mailbox->board->time_ns : manifest->time_ns;
    struct entry entry = {
        .folder = !item,
        .attributes = {item ? 0644 : 0755, mailbox->uid, mailbox->gid, time_ns, time_ns, 0},
        .ctime_ns = time_ns,
        .version = live ? mailbox->board->version : max_u64(manifest->version, 1),
        .stamp = first_stamp(mailbox),
    };
    if (!item)
        return entry;
    entry.stamp += manifest->serial * MANIFEST_MAX_ITEMS + (uint64_t)(item - manifest->items);
    entry.served = item->flags & ITEM_FILLED;
    entry.offered = !entry.served;
    entry.attributes.tag = item->flags & ITEM_COMPUTED ? TAG_COMPUTED : 0;
    entry_measure(&entry, item->tensor);
    return entry;
}
