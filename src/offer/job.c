#include "offer/job_inside.h"

#include "base/futex.h"
#include "offer/message.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int install_error;
/* Guards the list, and keeps a fork from copying the lock on a mailbox that is not in it yet. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct job *jobs;
/* Kept so that a step makes no system call. */
static _Thread_local pid_t thread_id;

static pid_t this_thread(void)
{
    if (thread_id == 0)
        thread_id = gettid();
    return thread_id;
}

static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&mutex);
}

static void in_child(void)
{
    for (; jobs; jobs = jobs->next) {
        jobs->running = false;
        close(jobs->mailbox.fd);
        jobs->mailbox.fd = -1;
    }
    thread_id = 0;
    pthread_mutex_unlock(&mutex);
}

static void install(void)
{
    install_error = pthread_atfork(before_fork, in_parent, in_child);
}

/* A commit of no changes tells the last version. */
static int next_version(npyfs_provider *stored, uint64_t *out_version)
{
    int rc = provider_commit(stored, NULL, 0, out_version);
    ++*out_version;
    return rc;
}

static int start(struct job *job, int arena)
{
    uint64_t version;
    int rc = provider_writable(job->stored, "");
    if (rc < 0 || (rc = next_version(job->stored, &version)) < 0 ||
        (rc = manifest_new(&job->list)) < 0)
        return rc;
    pthread_once(&once, install);
    if (install_error)
        return error_no_memory();

    pthread_mutex_lock(&mutex);
    rc = mailbox_create(&job->mailbox, arena);
    if (rc == 0) {
        job->mailbox.board->version = version;
        job->mailbox.board->time_ns = clock_now(CLOCK_REALTIME);
        job->running = true;
        job->next = jobs;
        jobs = job;
    }
    pthread_mutex_unlock(&mutex);
    return rc;
}

int job_new(npyfs_provider *stored, int arena, const struct job_hooks *hooks, struct job **out_job)
{
    *out_job = NULL;
    struct job *job = malloc(sizeof *job);
    if (!job)
        return error_no_memory();
    *job = (struct job){.stored = npyfs_provider_retain(stored), .mailbox.fd = -1};
    job->hooks = (struct job_hooks){.answer_now = hooks->answer_now, .context = hooks->context};
    refs_init(&job->refs);
    int rc = start(job, arena);
    if (rc < 0) {
        job_release(job);
        return rc;
    }
    job->hooks.release = hooks->release;
    *out_job = job;
    return 0;
}

struct manifest *job_retain_list(struct job *job)
{
    lock_take(&job->lock);
    struct manifest *list = manifest_retain(job->list);
    lock_drop(&job->lock);
    return list;
}

/* Fills in the removal of the stored tensor that an item replaces. Returns 1 if there is one. */
static int plan_removal(const struct job *job, const struct item *item, uint64_t before,
                        struct change *out_change)
{
    struct entry entry;
    int rc = item->flags & ITEM_STORED ? -ENOENT : provider_stat(job->stored, item->path, &entry);
    if (rc < 0 || entry.folder || entry.version >= before)
        return rc == -ENOENT ? 0 : rc;
    *out_change = (struct change){.kind = CHANGE_REMOVE_FILE,
                                  .flags = CHANGE_PARENTS | CHANGE_IMPATIENT,
                                  .path = item->path,
                                  .expected_stamp = entry.stamp};
    if (!entry.shared)
        return 1;
    /* A shared tensor that is held has to stay, hidden, and must not keep the others with it. */
    rc = provider_commit(job->stored, out_change, 1, NULL);
    return rc == -EBUSY ? 0 : rc;
}

/*
 * Removes the stored tensors that offers replace, but for the names in `earlier`, which may be
 * NULL. The offers hide them meanwhile, so behind another writer this is simply left for later.
 */
static void remove_replaced(struct job *job, const struct manifest *earlier, uint64_t before)
{
    struct manifest *list = job_retain_list(job);
    struct change *changes = calloc(list->count + 1, sizeof *changes);
    size_t count = 0;
    int rc = changes ? 0 : -ENOMEM;
    for (size_t i = 0; rc >= 0 && i < list->count; i++) {
        const struct item *item = &list->items[i];
        if (earlier && manifest_find(earlier, &earlier->offered, item->path))
            continue;
        rc = plan_removal(job, item, before, &changes[count]);
        count += rc > 0;
    }
    if (rc >= 0 && count > 0)
        rc = provider_commit(job->stored, changes, count, NULL);
    if (rc < 0)
        job->replaces_before = before;
    free(changes);
    manifest_release(list);
}

static void retry_removal(struct job *job)
{
    uint64_t before = atomic_exchange(&job->replaces_before, 0);
    if (before != 0)
        remove_replaced(job, NULL, before);
}

static bool unregister(struct job *job, bool only_if_unused)
{
    pthread_mutex_lock(&mutex);
    bool goes = !only_if_unused || refs_drop(&job->refs);
    if (goes && atomic_exchange(&job->running, false)) {
        struct job **link = &jobs;
        while (*link != job)
            link = &(*link)->next;
        *link = job->next;
        mailbox_remove(&job->mailbox);
    }
    pthread_mutex_unlock(&mutex);
    return goes;
}

void job_end(struct job *job)
{
    if (job->running)
        retry_removal(job);
    unregister(job, false);
}

void job_release(struct job *job)
{
    if (!job || !unregister(job, true))
        return;
    mailbox_close(&job->mailbox);
    manifest_release(job->list);
    npyfs_provider_release(job->stored);
    if (job->hooks.release)
        job->hooks.release(job->hooks.context);
    free(job);
}

bool job_is_running(const struct job *job)
{
    return job->running;
}

static int publish(struct job *job, const struct manifest *list)
{
    struct mailbox_board *board = job->mailbox.board;
    struct message_header header = {.serial = ++board->serial,
                                    .time_ns = clock_now(CLOCK_REALTIME)};
    int fd = mailbox_new_file(&job->mailbox);
    if (fd < 0)
        return fd;
    int rc = message_write(fd, list, header);
    if (rc == 0)
        rc = mailbox_replace_list(&job->mailbox, fd);
    close(fd);
    if (rc == 0) {
        board->thread = this_thread();
        board->list = header.serial;
    }
    return rc;
}

int job_list(struct job *job, struct manifest *list)
{
    if (!job->running)
        return 0;
    uint64_t version;
    int rc = next_version(job->stored, &version);
    if (rc < 0)
        return rc;
    /* An offer is newer than the stored tensor that it replaces. */
    if (job->mailbox.board->version < version)
        job->mailbox.board->version = version;
    rc = publish(job, list);
    if (rc < 0)
        return error_prefix(rc, "cannot list the offers");

    retry_removal(job);
    lock_take(&job->lock);
    struct manifest *earlier = job->list;
    job->list = manifest_retain(list);
    lock_drop(&job->lock);
    remove_replaced(job, earlier, version);
    manifest_release(earlier);
    return 0;
}

bool job_is_wanted(const struct job *job)
{
    return job->running && job->mailbox.board->posted != job->seen;
}

/* A reader that is killed while it posts leaves a message, with its pages, and tells nobody. */
static void suspect_unannounced(struct job *job)
{
    const struct mailbox_board *board = job->mailbox.board;
    if (board->begun == board->posted)
        return;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (now >= job->next_search_ns) {
        job->next_search_ns = now + NS_PER_S;
        job->seen = board->posted - 1;
    }
}

bool job_step(struct job *job)
{
    if (!job->running)
        return false;
    struct mailbox_board *board = job->mailbox.board;
    atomic_store_explicit(&board->thread, this_thread(), memory_order_relaxed);
    atomic_store_explicit(&board->time_ns, clock_now(CLOCK_REALTIME), memory_order_relaxed);
    board->version++;
    if (board->listening && atomic_exchange(&board->listening, 0))
        mailbox_announce(&job->mailbox);
    suspect_unannounced(job);
    return job_is_wanted(job);
}

void job_sleep(struct job *job, int64_t timeout_ns)
{
    futex_sleep(&job->mailbox.board->posted, job->seen, timeout_ns);
}

/* A reader locks its request before it posts it, so one that can be locked has been left. */
int job_open_request(const struct job *job, uint64_t request)
{
    struct message_name name = mailbox_name(MAILBOX_REQUEST, request);
    int fd = mailbox_open_file(&job->mailbox, name.text);
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) < 0)
        return fd;
    unlinkat(job->mailbox.fd, name.text, 0);
    close(fd);
    return error_set(ENOENT, "the reader has left");
}

int job_find_requests(struct job *job, struct numbers *out_requests)
{
    *out_requests = (struct numbers){0};
    if (!job->running)
        return 0;
    retry_removal(job);
    uint32_t posted = job->mailbox.board->posted;
    int rc = mailbox_find_messages(&job->mailbox, MAILBOX_REQUEST, out_requests);
    if (rc < 0)
        return rc;
    job->seen = posted;
    size_t found = out_requests->count;
    out_requests->count = 0;
    for (size_t i = 0; i < found; i++) {
        int fd = job_open_request(job, out_requests->values[i]);
        if (fd >= 0)
            close(fd);
        if (fd != -ENOENT)
            out_requests->values[out_requests->count++] = out_requests->values[i];
    }
    return 0;
}

static int take_save(const struct job *job, uint64_t number, job_save_fn *visit, void *context)
{
    struct message_name name = mailbox_name(MAILBOX_SAVE, number);
    int fd = mailbox_open_file(&job->mailbox, name.text);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    struct manifest *save;
    int rc = message_read(fd, NULL, &save);
    close(fd);
    /* One that is damaged is reported once. Any other failure leaves it for the next call. */
    bool taken = (rc == 0 || rc == -EIO) && unlinkat(job->mailbox.fd, name.text, 0) == 0;
    for (size_t i = 0; taken && rc == 0 && i < save->count; i++) {
        const struct item *item = &save->items[i];
        rc = visit(context, item->name, item->flags & ITEM_FILLED ? item->tensor : NULL);
    }
    manifest_release(save);
    return rc;
}

int job_take_saves(struct job *job, job_save_fn *visit, void *context)
{
    if (!job->running)
        return 0;
    struct numbers saves;
    int rc = mailbox_find_messages(&job->mailbox, MAILBOX_SAVE, &saves);
    for (size_t i = 0; rc == 0 && i < saves.count; i++)
        rc = take_save(job, saves.values[i], visit, context);
    free(saves.values);
    return rc;
}

struct job *job_find(const struct mailbox *mailbox)
{
    if (mailbox->board->pid != getpid())
        return NULL;
    pthread_mutex_lock(&mutex);
    struct job *job = jobs;
    while (job && job->mailbox.id != mailbox->id)
        job = job->next;
    if (job)
        refs_take(&job->refs);
    pthread_mutex_unlock(&mutex);
    return job;
}

bool job_belongs_to(const struct job *job, const npyfs_provider *stored)
{
    return job->stored == stored;
}

/* Another thread of the job waits for a safe point like any reader, or it could see half a step. */
int job_answer_if_own(struct job *job, uint64_t request)
{
    pid_t server = job->mailbox.board->thread;
    bool server_has_exited = syscall(SYS_tgkill, getpid(), server, 0) < 0 && errno == ESRCH;
    if (server != this_thread() && !server_has_exited)
        return 0;
    return job->hooks.answer_now(job->hooks.context, request);
}
