#include "offer/request.h"

#include "base/futex.h"
#include "base/util.h"
#include "offer/job.h"
#include "offer/ledger.h"
#include "offer/message.h"
#include "provider/waiter.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>

/* A job that is killed wakes nobody, so a reader looks this often. */
#define LOOK_NS (20 * NS_PER_MS)

struct request {
    const struct requester *requester;
    const struct mailbox *mailbox;
    /* The first tensor that it asks for, for messages; NULL if the job need not be asked. */
    const char *name;
    /* What the tensors come to by the job's list, without their padding and with it. */
    uint64_t bytes;
    uint64_t file_bytes;
    int fd;
    uint64_t number; /* 0 until it is posted */
    struct claim *claim;
};

static void request_init(struct request *request, const struct requester *requester,
                         const struct offerer *offerer)
{
    *request = (struct request){requester, &offerer->contact->mailbox, .fd = -1};
}

static void request_deinit(struct request *request)
{
    if (request->number)
        unlinkat(request->mailbox->fd, mailbox_name(MAILBOX_REQUEST, request->number).text, 0);
    if (request->fd >= 0) {
        flock(request->fd, LOCK_UN);
        close(request->fd);
    }
    ledger_drop(request->claim);
}

static void count_item(struct request *request, const struct item *item)
{
    const struct layout *layout = &item->tensor->layout;
    request->name = request->name ? request->name : item->name;
    request->bytes = min_u64(request->bytes + layout->bytes, INT64_MAX / 2);
    request->file_bytes = min_u64(request->file_bytes + message_room_for(layout), INT64_MAX / 2);
}

static int no_room(const struct request *request, uint64_t room)
{
    return error_set(ENOSPC,
                     "no room to serve %" PRIu64 " bytes, beginning with %s: the arena has %" PRIu64
                     " left",
                     request->bytes, request->name, room);
}

static int job_ended(const struct request *request)
{
    return error_set(ESRCH, "process %d ended before it served %s", request->mailbox->board->pid,
                     request->name);
}

/* The most that the request may have, beside its own claim. It takes no lock that a job needs. */
static int measure_room(const struct request *request, uint64_t *out_room)
{
    npyfs_provider *stored = request->requester->stored;
    struct usage usage;
    struct statvfs filesystem;
    uint64_t claimed;
    int rc = stored->ops->usage_as_is ? stored->ops->usage_as_is(stored, &usage)
                                      : provider_usage(stored, &usage);
    if (rc < 0 || (rc = ledger_total(request->requester->arena, &claimed)) < 0)
        return rc;
    if (fstatvfs(request->requester->arena, &filesystem) < 0)
        return error_from_errno("cannot examine the arena's filesystem");

    uint64_t taken = usage.used + claimed - min_u64(claimed, request->bytes);
    *out_room = usage.capacity - min_u64(taken, usage.capacity);
    /* Finding out by trying would fill the filesystem for the job too, if only for a moment. */
    if (filesystem.f_blocks > 0)
        *out_room = min_u64(*out_room, filesystem.f_bavail * filesystem.f_frsize);
    return 0;
}

/* Claims before it measures, so that two readers cannot both take the last of the capacity. */
static int claim_room(struct request *request, uint64_t *out_room)
{
    int rc = ledger_claim(request->requester->arena, request->bytes, &request->claim);
    if (rc == 0)
        rc = measure_room(request, out_room);
    /* Old versions and warm pages may be in the way. */
    if (rc == 0 && request->bytes > *out_room &&
        npyfs_provider_notify(request->requester->stored, NPYFS_EVENT_LOW_MEMORY) == 0)
        rc = measure_room(request, out_room);
    return rc < 0 || request->bytes <= *out_room ? rc : no_room(request, *out_room);
}

/* The reader gets the pages ready, so that the job has only to fill them. */
static int write_request(struct request *request, enum message_kind kind, const struct text *paths)
{
    struct message_header header = {kind, .table_offset = sizeof header, .table_size = paths->size};
    int rc = text_status(paths);
    if (rc < 0 || (rc = claim_room(request, &header.bytes)) < 0)
        return rc;
    request->fd = mailbox_new_file(request->mailbox);
    if (request->fd < 0)
        return request->fd;
    if (flock(request->fd, LOCK_EX | LOCK_NB) < 0)
        return error_from_errno("cannot lock a request");
    off_t size = (off_t)(sizeof header + paths->size + request->file_bytes);
    if (fallocate(request->fd, 0, 0, size) < 0 && errno != EINTR)
        return error_from_errno("cannot make room to serve %s", request->name);
    rc = file_write_at(request->fd, 0, &header, sizeof header);
    return rc < 0 ? rc : file_write_at(request->fd, sizeof header, paths->data, paths->size);
}

static int post(struct request *request, enum message_kind kind, const struct text *paths)
{
    int rc = write_request(request, kind, paths);
    if (rc == 0)
        rc = mailbox_post(request->mailbox, request->fd, MAILBOX_REQUEST, &request->number);
    if (rc == -ENOENT && request->number)
        return job_ended(request);
    struct job *job = rc == 0 ? job_find(request->mailbox) : NULL;
    if (job)
        rc = job_answer_if_own(job, request->number);
    job_release(job);
    return rc;
}

/* -EDEADLK if the thread that would have to serve is the one that waits. */
static int check_not_server(const struct mailbox *mailbox, const char *name)
{
    const struct waiter *waiter = waiter_get();
    pid_t thread = waiter && waiter->thread ? waiter->thread : gettid();
    if (mailbox->board->thread != thread ||
        mailbox->board->pid_namespace != mailbox_pid_namespace())
        return 0;
    return error_set(
        EDEADLK, "the thread that serves %s cannot wait for it; read it through the library", name);
}

/* One sleep of a wait for the job's news. -ETIMEDOUT leaves the message to the caller. */
static int sleep_on(const struct mailbox *mailbox, uint32_t news, int64_t deadline)
{
    const struct waiter *waiter = waiter_get();
    bool polled = waiter && waiter->interrupted;
    if (polled && waiter->interrupted(waiter->context))
        return error_set(EINTR, "the wait for a job was interrupted");
    int64_t left = deadline - clock_now(CLOCK_MONOTONIC);
    if (left <= 0)
        return -ETIMEDOUT;
    if (!futex_sleep(&mailbox->board->news, news, left < LOOK_NS ? left : LOOK_NS) && !polled)
        return error_set(EINTR, "a signal interrupted the wait for a job");
    return 0;
}

static int await_answer(const struct request *request, int64_t deadline)
{
    const struct mailbox *mailbox = request->mailbox;
    for (;;) {
        uint32_t news = mailbox->board->news;
        bool alive = mailbox_is_alive(mailbox);
        struct stat status;
        if (fstat(request->fd, &status) < 0)
            return error_from_errno("cannot examine a request");
        if (status.st_nlink == 0)
            return 0;
        int rc = alive ? check_not_server(mailbox, request->name) : job_ended(request);
        if (rc == 0)
            rc = sleep_on(mailbox, news, deadline);
        if (rc == -ETIMEDOUT)
            return error_set(ETIMEDOUT,
                             "timed out after %g s: process %d has not served %s; it may be "
                             "stopped, or in a long step",
                             (double)request->requester->wait_ns / (double)NS_PER_S,
                             mailbox->board->pid, request->name);
        if (rc < 0)
            return rc;
    }
}

static int read_answer(struct request *request, struct manifest **out_answer)
{
    struct message_header header;
    int rc = file_read_at(request->fd, 0, &header, sizeof header);
    if (rc < 0)
        return rc;
    /* A request that was unlinked as it is went with its mailbox. */
    if (header.kind == MESSAGE_REQUEST || header.kind == MESSAGE_FREEZE)
        return job_ended(request);
    if (header.kind == MESSAGE_FAILURE) {
        errno = header.error;
        return error_from_errno("process %d could not serve %s", request->mailbox->board->pid,
                                request->name);
    }
    if (header.bytes != request->bytes) {
        ledger_drop(request->claim);
        rc = ledger_claim(request->requester->arena, header.bytes, &request->claim);
        if (rc < 0)
            return rc;
    }
    struct claim *claim = request->claim;
    request->claim = NULL;
    return message_read(request->fd, claim, out_answer);
}

static int64_t deadline_of(const struct requester *requester)
{
    return clock_now(CLOCK_MONOTONIC) + requester->wait_ns;
}

int request_file(const struct requester *requester, struct offer offer,
                 struct manifest **out_answer)
{
    *out_answer = NULL;
    struct request request;
    request_init(&request, requester, offer.offerer);
    count_item(&request, offer.item);
    struct text path = {0};
    text_add(&path, offer.item->path, strlen(offer.item->path) + 1);
    int rc = post(&request, MESSAGE_REQUEST, &path);
    if (rc == 0)
        rc = await_answer(&request, deadline_of(requester));
    if (rc == 0)
        rc = read_answer(&request, out_answer);
    request_deinit(&request);
    text_deinit(&path);
    return rc;
}

/* Counts a job's files at or below the paths. It is not asked unless one is visible and unserved.
 */
static int plan(struct request *request, const struct census *census, const struct offerer *offerer,
                const struct text *paths)
{
    const struct manifest *manifest = offerer->manifest;
    bool *chosen = calloc(manifest->count + 1, sizeof *chosen);
    int rc = chosen ? 0 : error_no_memory();
    for (size_t at = 0; rc == 0 && at < paths->size; at += strlen(paths->data + at) + 1)
        rc = manifest_choose(manifest, paths->data + at, chosen);
    bool needed = false;
    for (size_t i = 0; rc == 0 && i < manifest->count; i++) {
        const struct item *item = &manifest->items[i];
        if (!chosen[i] || !item->tensor)
            continue;
        count_item(request, item);
        needed |= !(item->flags & ITEM_FILLED) && census_find(census, item->path).item == item;
    }
    if (!needed)
        request->name = NULL;
    free(chosen);
    return rc;
}

/* A tensor that has no value at present is left out. One that could not be copied is a failure. */
static int report_refusals(const struct requester *requester, const struct manifest *answer)
{
    for (const struct item *item = answer->items; item < answer->items + answer->count; item++) {
        if (item->tensor)
            continue;
        if (item->error != ENOENT && item->error != ENODATA)
            return error_set(EIO, "%s was not served: %s", item->name, item->reason);
        char warning[ERROR_MESSAGE_MAX];
        snprintf(warning, sizeof warning, "%s is left out: %s", item->name, item->reason);
        if (requester->warn)
            requester->warn(requester->warn_context, warning);
    }
    return 0;
}

static int collect(struct request *request, int64_t deadline, struct offerer *offerer)
{
    struct manifest *answer;
    int rc = await_answer(request, deadline);
    if (rc < 0 || (rc = read_answer(request, &answer)) < 0)
        return rc;
    manifest_release(offerer->manifest);
    offerer->manifest = answer;
    return report_refusals(request->requester, answer);
}

static int ask_all(struct request *requests, const struct census *census, const struct text *paths,
                   struct census *answered)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < census->count; i++) {
        rc = plan(&requests[i], census, &census->offerers[i], paths);
        if (rc == 0 && requests[i].name)
            rc = post(&requests[i], MESSAGE_FREEZE, paths);
    }
    int64_t deadline = deadline_of(requests->requester);
    for (size_t i = 0; rc == 0 && i < census->count; i++)
        if (requests[i].name)
            rc = collect(&requests[i], deadline, &answered->offerers[i]);
    return rc;
}

int request_part(const struct requester *requester, const struct census *census,
                 const char *const *paths, size_t count, struct census **out_census)
{
    *out_census = NULL;
    struct request *requests = calloc(census->count, sizeof *requests);
    if (!requests)
        return error_no_memory();
    for (size_t i = 0; i < census->count; i++)
        request_init(&requests[i], requester, &census->offerers[i]);
    struct text joined = {0};
    for (size_t i = 0; i < count; i++)
        text_add(&joined, paths[i], strlen(paths[i]) + 1);

    struct census *answered = NULL;
    int rc = text_status(&joined);
    if (rc == 0 && (rc = census_copy(census, &answered)) == 0)
        rc = ask_all(requests, census, &joined, answered);
    for (size_t i = 0; i < census->count; i++)
        request_deinit(&requests[i]);
    free(requests);
    text_deinit(&joined);
    if (rc < 0)
        census_release(answered);
    else
        *out_census = answered;
    return rc;
}

int request_step(struct offer offer, uint64_t version, int64_t deadline, uint64_t *out_version)
{
    const struct mailbox *mailbox = &offer.offerer->contact->mailbox;
    for (;;) {
        uint32_t news = mailbox->board->news;
        bool alive = mailbox_is_alive(mailbox);
        mailbox->board->listening = 1;
        *out_version = mailbox->board->version;
        if (*out_version > version)
            return 0;
        if (!alive)
            return error_set(ENOENT, "process %d, which offered %s, has ended", mailbox->board->pid,
                             offer.item->name);
        int rc = sleep_on(mailbox, news, deadline);
        if (rc == -ETIMEDOUT)
            return error_set(ETIMEDOUT, "timed out waiting for %s to change", offer.item->name);
        if (rc < 0)
            return rc;
    }
}
