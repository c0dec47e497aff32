/* The provider of offers: reading, freezing, and its tables of operations. */
#include "offer/inside.h"

#include "base/clock.h"
#include "offer/ledger.h"

#include <stdlib.h>
#include <sys/stat.h>

#define DEFAULT_WAIT_MS 60000
#define LONGEST_WAIT_MS (INT64_MAX / 2 / NS_PER_MS)

static const struct provider_ops frozen_ops;

static int offers_make(const struct provider_ops *ops, const struct requester *requester,
                       struct offers **out_offers)
{
    struct offers *offers = *out_offers = calloc(1, sizeof *offers);
    if (!offers)
        return error_no_memory();
    provider_init(&offers->provider, ops);
    offers->requester = *requester;
    offers->stored = npyfs_provider_retain(requester->stored);
    return 0;
}

/*
 * Every call asks for offers, and tmpfs is slow to find that their folder is missing. It counts a
 * link for each folder, which not every filesystem does.
 */
static bool surely_has_none(const struct offers *offers)
{
    struct stat status;
    return offers->in_memory && fstat(offers->requester.arena, &status) == 0 &&
           status.st_nlink == 2;
}

int offers_census(struct offers *offers, struct census **out_census)
{
    lock_take(&offers->lock);
    struct census *known = census_retain(offers->census);
    lock_drop(&offers->lock);
    *out_census = known;
    if (offers->frozen || (!known && surely_has_none(offers)))
        return 0;

    int rc = census_read(offers->requester.arena, known, out_census);
    if (rc == 0 && (known || *out_census)) {
        lock_take(&offers->lock);
        struct census *replaced = offers->census;
        offers->census = census_retain(*out_census);
        lock_drop(&offers->lock);
        census_release(replaced);
    }
    census_release(known);
    return rc;
}

/* An offer that was refused is missing, and the reason tells why. */
static int refused(const struct item *item, int error)
{
    return error_set(error, "%s was not served: %s", item->name, item->reason);
}

int offers_stat_offer(const struct offers *offers, struct offer offer, const char *path,
                      struct entry *out_entry)
{
    if (offer.item && !offer.item->tensor)
        return refused(offer.item, ENOENT);
    int rc = offer.item ? -ENOENT : provider_stat(offers->stored, path, out_entry);
    if (rc < 0 && rc != -ENOENT)
        return rc;
    if (rc < 0 || !out_entry->folder)
        *out_entry = offer_entry(offer);
    return 0;
}

static int offers_stat(npyfs_provider *provider, const char *path, struct entry *out_entry)
{
    struct offers *offers = offers_of(provider);
    struct census *census;
    int rc = offers_census(offers, &census);
    if (rc < 0)
        return rc;
    struct offer offer = census_find(census, path);
    rc = offer.offerer ? offers_stat_offer(offers, offer, path, out_entry)
                       : provider_stat(offers->stored, path, out_entry);
    census_release(census);
    return rc;
}

static int content_of(struct offer offer, struct content **out_content)
{
    struct entry entry = offer_entry(offer);
    return content_new(&entry, offer.item->tensor, out_content);
}

/* -ESRCH if the job has ended or has withdrawn the offer, so that the path may mean another. */
static int ask_for_file(const struct offers *offers, struct offer offer,
                        struct content **out_content)
{
    struct offerer answered = {offer.offerer->contact, NULL};
    int rc = request_file(&offers->requester, offer, &answered.manifest);
    if (rc < 0)
        return rc;
    const struct item *item =
        manifest_find(answered.manifest, &answered.manifest->offered, offer.item->path);
    if (!item)
        rc = error_set(ESRCH, "%s is no longer offered", offer.item->name);
    else if (!item->tensor)
        rc = refused(item, item->error == ENOENT || item->error == ENODATA ? item->error : EIO);
    else
        rc = content_of((struct offer){&answered, item}, out_content);
    manifest_release(answered.manifest);
    return rc;
}

static int try_open(struct offers *offers, const char *path, struct content **out_content)
{
    struct census *census;
    int rc = offers_census(offers, &census);
    if (rc < 0)
        return rc;
    struct offer offer = census_find(census, path);
    if (!offer.offerer)
        rc = provider_open(offers->stored, path, out_content);
    else if (!offer.item)
        rc = error_set(EISDIR, "%s is a folder, not a file", path);
    else if (!offer.item->tensor)
        rc = refused(offer.item, ENOENT);
    else
        rc = offers->frozen ? content_of(offer, out_content)
                            : ask_for_file(offers, offer, out_content);
    census_release(census);
    return rc;
}

static int offers_open(npyfs_provider *provider, const char *path, struct content **out_content)
{
    /* A job that ends may have stored the tensor for good, or another may have taken over. */
    int rc = try_open(offers_of(provider), path, out_content);
    if (rc == -ESRCH)
        rc = try_open(offers_of(provider), path, out_content);
    return rc == -ESRCH ? -ENOENT : rc;
}

/* Takes the census and `stored`, also on failure. */
static int frozen_new(const struct offers *from, struct census *census, npyfs_provider *stored,
                      npyfs_provider **out_frozen)
{
    struct offers *offers;
    int rc = offers_make(&frozen_ops, &from->requester, &offers);
    if (rc < 0) {
        census_release(census);
        npyfs_provider_release(stored);
        return rc;
    }
    offers->frozen = true;
    offers->stored = stored;
    offers->census = census;
    *out_frozen = &offers->provider;
    return 0;
}

static int offers_freeze_part(npyfs_provider *provider, const char *const *paths, size_t count,
                              npyfs_provider **out_frozen)
{
    struct offers *offers = offers_of(provider);
    struct census *listed, *answered;
    int rc = offers_census(offers, &listed);
    if (rc < 0 || !listed)
        return rc < 0 ? rc : npyfs_provider_freeze(offers->stored, out_frozen);
    rc = request_part(&offers->requester, listed, paths, count, &answered);
    census_release(listed);
    if (rc < 0)
        return rc;

    npyfs_provider *stored;
    rc = npyfs_provider_freeze(offers->stored, &stored);
    if (rc < 0) {
        census_release(answered);
        return rc;
    }
    return frozen_new(offers, answered, stored, out_frozen);
}

static int offers_freeze(npyfs_provider *provider, npyfs_provider **out_frozen)
{
    return offers_freeze_part(provider, (const char *[]){""}, 1, out_frozen);
}

static int offers_await_step(npyfs_provider *provider, const char *path, uint64_t version,
                             int64_t deadline, uint64_t *out_version)
{
    struct census *census;
    int rc = offers_census(offers_of(provider), &census);
    if (rc < 0)
        return rc;
    struct offer offer = census_find(census, path);
    rc = offer.item ? request_step(offer, version, deadline, out_version)
                    : error_set(ENOENT, "no job offers %s any more", path);
    census_release(census);
    return rc;
}

static int offers_usage(npyfs_provider *provider, struct usage *out_usage)
{
    const struct requester *requester = &offers_of(provider)->requester;
    uint64_t served;
    int rc = provider_usage(requester->stored, out_usage);
    if (rc < 0 || (rc = ledger_total(requester->arena, &served)) < 0)
        return rc;
    out_usage->used += served;
    uint64_t spare = out_usage->capacity - min_u64(out_usage->used, out_usage->capacity);
    out_usage->available = min_u64(out_usage->available, spare);
    return 0;
}

/* Offers change nothing in the operations that follow. */

static npyfs_provider *stored_of(npyfs_provider *provider)
{
    return offers_of(provider)->stored;
}

static int offers_metadata(npyfs_provider *provider, struct json_t **out_object)
{
    return provider_metadata(stored_of(provider), out_object);
}

static int offers_check(npyfs_provider *provider, npyfs_visit_fn *report, void *context)
{
    return provider_check(stored_of(provider), report, context);
}

static int offers_notify(npyfs_provider *provider, npyfs_event event)
{
    return npyfs_provider_notify(stored_of(provider), event);
}

static int offers_scratch(npyfs_provider *provider)
{
    return provider_scratch(stored_of(provider));
}

static int offers_snapshot_drop(npyfs_provider *provider, const char *name)
{
    return provider_snapshot_drop(stored_of(provider), name);
}

static int offers_snapshot_open(npyfs_provider *provider, const char *name,
                                npyfs_provider **out_frozen)
{
    return provider_snapshot_open(stored_of(provider), name, out_frozen);
}

static int offers_snapshot_list(npyfs_provider *provider, const char *name, entry_fn *visit,
                                void *context)
{
    return provider_snapshot_list(stored_of(provider), name, visit, context);
}

static void offers_destroy(npyfs_provider *provider)
{
    struct offers *offers = offers_of(provider);
    census_release(offers->census);
    if (offers->frozen)
        npyfs_provider_release(offers->stored);
    npyfs_provider_release(offers->requester.stored);
    free(offers);
}

#define FROZEN_OPS                                                                                 \
    .stat = offers_stat, .open = offers_open, .list = offers_list, .describe = offers_describe,    \
    .freeze = offers_freeze, .freeze_part = offers_freeze_part, .metadata = offers_metadata,       \
    .usage = offers_usage, .check = offers_check, .destroy = offers_destroy

#define READING_OPS                                                                                \
    FROZEN_OPS, .await_step = offers_await_step, .notify = offers_notify,                          \
                .writable = offers_writable, .snapshot_open = offers_snapshot_open,                \
                .snapshot_list = offers_snapshot_list

static const struct provider_ops frozen_ops = {FROZEN_OPS};
static const struct provider_ops read_only_ops = {READING_OPS};

static const struct provider_ops writable_ops = {
    READING_OPS,
    .allocate = offers_allocate,
    .scratch = offers_scratch,
    .commit = offers_commit,
    .snapshot_make = offers_snapshot_make,
    .snapshot_drop = offers_snapshot_drop,
};

int offers_new(npyfs_provider *stored, int arena, bool in_memory, const npyfs_options *options,
               npyfs_provider **out_provider)
{
    uint64_t wait_ms = options->wait_ms ? options->wait_ms : DEFAULT_WAIT_MS;
    struct requester requester = {stored, arena,
                                  (int64_t)min_u64(wait_ms, LONGEST_WAIT_MS) * NS_PER_MS,
                                  options->warn, options->warn_context};
    struct offers *offers;
    int rc = offers_make(stored->ops->commit ? &writable_ops : &read_only_ops, &requester, &offers);
    if (rc == 0)
        offers->in_memory = in_memory;
    *out_provider = rc < 0 ? NULL : &offers->provider;
    return rc;
}

int offers_start_job(npyfs_provider *provider, const struct job_hooks *hooks, struct job **out_job)
{
    const struct requester *requester = &offers_of(provider)->requester;
    return job_new(requester->stored, requester->arena, hooks, out_job);
}
