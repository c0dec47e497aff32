#include "fuse/loop.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/util.h"
#include "provider/waiter.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A client's next request usually comes within this, and sleeping would double its round trip. */
#define SPIN_NS 100000
/* After a bulk transfer the client first has to clear or fill that much memory. */
#define BULK_SPIN_NS 500000

/*
 * A yield that takes this long gave the processor to other work. A sleeper would get it back at
 * once and a spinner does not, so spinning then pauses.
 */
#define CROWDED_NS NS_PER_MS
#define SPIN_PAUSE_NS (50 * NS_PER_MS)

/* A transfer of this size takes longer than waking a follower does. */
#define BULK_SIZE (64 * KIB)

/* `request`, `interrupted` and `waits` need loop->lock. */
struct worker {
    struct worker *next;
    struct loop *loop;
    pthread_t thread;
    uint64_t request; /* the kernel's number for the one that it took last */
    bool interrupted;
    bool waits; /* for a job */
};

struct loop {
    struct fuse_session *session;
    unsigned max_threads;
    bool many_threads;
    pid_t process;
    int device;
    int alarm;            /* wakes the watcher */
    int stopper;          /* wakes the leader */
    int64_t spin_from_ns; /* when spinning may resume; only the leader uses it */

    pthread_mutex_t lock;
    pthread_cond_t vacancy;
    bool led;
    bool resting; /* The leader sleeps. */
    bool watched;
    uint64_t taken;
    uint64_t taken_at_watch;
    bool ended;
    int result;
    unsigned followers;
    unsigned thread_count;
    unsigned waiting; /* so many of the threads wait for a job */
    struct worker *workers;
};

static _Thread_local struct {
    struct loop *led;
    bool bulk;    /* Its last request was a bulk transfer. */
    pid_t client; /* a thread that was lately found to be none of ours */
    int64_t client_checked_ns;
    struct scratch *scratch;
} self;

static void *work(void *context);

static void call_follower_locked(struct loop *loop)
{
    if (loop->followers > 0) {
        pthread_cond_signal(&loop->vacancy);
        return;
    }
    if (loop->ended || loop->thread_count >= loop->max_threads + loop->waiting)
        return;
    struct worker *worker = malloc(sizeof *worker);
    if (!worker)
        return;
    *worker = (struct worker){.next = loop->workers, .loop = loop};
    if (pthread_create(&worker->thread, NULL, work, worker) != 0) {
        free(worker);
        return;
    }
    loop->workers = worker;
    loop->thread_count++;
}

static void end_locked(struct loop *loop, int result)
{
    if (!loop->ended)
        loop->result = result;
    loop->ended = true;
    pthread_cond_broadcast(&loop->vacancy);
    eventfd_write(loop->alarm, 1);
    eventfd_write(loop->stopper, 1);
}

static void step_down(bool call_follower)
{
    struct loop *loop = self.led;
    self.led = NULL;
    pthread_mutex_lock(&loop->lock);
    loop->led = false;
    loop->taken++;
    if (call_follower || loop->many_threads)
        call_follower_locked(loop);
    if (!loop->watched)
        eventfd_write(loop->alarm, 1);
    loop->watched = true;
    pthread_mutex_unlock(&loop->lock);
}

void loop_step_down(void)
{
    if (self.led)
        step_down(false);
}

struct scratch *loop_read_scratch(void)
{
    if (!self.scratch)
        self.scratch = scratch_new();
    return self.scratch;
}

void *loop_scratch(size_t size)
{
    return loop_read_scratch() ? scratch_memory(self.scratch, size) : NULL;
}

static void set_resting(struct loop *loop, bool resting)
{
    pthread_mutex_lock(&loop->lock);
    loop->resting = resting;
    pthread_mutex_unlock(&loop->lock);
}

/* Returns false if it is time to sleep instead. */
static bool spin(struct loop *loop, int64_t until)
{
    int64_t before = clock_now(CLOCK_MONOTONIC);
    if (loop->many_threads || before > until || before < loop->spin_from_ns)
        return false;
    sched_yield();
    int64_t after = clock_now(CLOCK_MONOTONIC);
    if (after - before > CROWDED_NS)
        loop->spin_from_ns = after + SPIN_PAUSE_NS;
    return true;
}

/* Returns the size of a request, 0 once the mount is gone, or an error: -ECANCELED if stopped. */
static int receive(struct loop *loop, struct fuse_buf *buffer)
{
    for (int64_t until = clock_now(CLOCK_MONOTONIC) + (self.bulk ? BULK_SPIN_NS : SPIN_NS);;) {
        int rc = fuse_session_receive_buf(loop->session, buffer);
        if (rc != -EAGAIN && rc != -EINTR)
            return rc == -ECONNABORTED ? 0 : rc; /* an unmount in the middle of the read */
        if (spin(loop, until))
            continue;
        struct pollfd events[] = {{loop->device, POLLIN, 0}, {loop->stopper, POLLIN, 0}};
        set_resting(loop, true);
        poll(events, COUNT_OF(events), -1);
        set_resting(loop, false);
        if (events[1].revents)
            return -ECANCELED;
    }
}

static bool is_bulk(const struct fuse_in_header *header)
{
    if (header->opcode == FUSE_READ)
        return ((const struct fuse_read_in *)(header + 1))->size >= BULK_SIZE;
    return header->len >= BULK_SIZE;
}

/* A client sends requests in bursts, and its thread id cannot pass to one of ours so quickly. */
static bool is_own_thread(const struct loop *loop, pid_t thread)
{
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (thread == self.client && now - self.client_checked_ns < NS_PER_MS)
        return false;
    if (process_has(loop->process, thread))
        return true;
    self.client = thread;
    self.client_checked_ns = now;
    return false;
}

/*
 * The kernel may send these for a client while one of our threads replies or notifies, and then
 * gives that thread's id. They are never ours, since we cannot open a file in the mount.
 */
static bool may_borrow_our_id(uint32_t opcode)
{
    return opcode == FUSE_INIT || opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET ||
           opcode == FUSE_READ || opcode == FUSE_WRITE || opcode == FUSE_RELEASE ||
           opcode == FUSE_RELEASEDIR;
}

/*
 * The mount may hide a source, or lie in a source's folder. Looking at that source then leads back
 * here, and an answer would need the very lock that the asker holds.
 */
static bool turn_away_own(const struct loop *loop, const struct fuse_in_header *header)
{
    if (may_borrow_our_id(header->opcode) || header->pid == 0 ||
        !is_own_thread(loop, (pid_t)header->pid))
        return false;
    struct fuse_out_header reply = {
        .len = sizeof reply, .error = -ENOENT, .unique = header->unique};
    (void)file_write(loop->device, &reply, sizeof reply);
    return true;
}

/* Asked now and then by a provider that waits for a job. */
static bool is_interrupted(void *context)
{
    struct worker *worker = context;
    struct loop *loop = worker->loop;
    pthread_mutex_lock(&loop->lock);
    if (!worker->waits) {
        worker->waits = true;
        loop->waiting++;
        if (!loop->led)
            call_follower_locked(loop);
    }
    bool interrupted = worker->interrupted || loop->ended;
    pthread_mutex_unlock(&loop->lock);
    return interrupted;
}

/*
 * The kernel interrupts only a request that was read, and its leader has noted it since. If no
 * worker has it any more, it was answered. An interrupt itself needs no answer.
 */
static void note_request(struct worker *taker, const struct fuse_in_header *header)
{
    struct loop *loop = taker->loop;
    pthread_mutex_lock(&loop->lock);
    taker->request = header->unique;
    taker->interrupted = false;
    if (header->opcode == FUSE_INTERRUPT) {
        const struct fuse_interrupt_in *interrupt = (const void *)(header + 1);
        for (struct worker *worker = loop->workers; worker; worker = worker->next)
            worker->interrupted |= worker->request == interrupt->unique;
    }
    pthread_mutex_unlock(&loop->lock);
}

static void serve(struct worker *worker, struct fuse_buf *buffer)
{
    struct loop *loop = worker->loop;
    const struct fuse_in_header *header = buffer->mem;
    self.led = loop;
    self.bulk = is_bulk(header);
    note_request(worker, header);
    if (header->opcode != FUSE_RELEASE)
        step_down(self.bulk && poll(&(struct pollfd){loop->device, POLLIN, 0}, 1, 0) > 0);
    if (header->opcode != FUSE_INTERRUPT && !turn_away_own(loop, header)) {
        struct waiter waiter = {(pid_t)header->pid, is_interrupted, worker};
        waiter_set(&waiter);
        fuse_session_process_buf(loop->session, buffer);
        waiter_set(NULL);
    }
    loop_step_down();
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct loop *loop = worker->loop;
    struct fuse_buf buffer = {0};
    pthread_mutex_lock(&loop->lock);
    while (!loop->ended) {
        if (loop->led) {
            loop->followers++;
            pthread_cond_wait(&loop->vacancy, &loop->lock);
            loop->followers--;
            continue;
        }
        loop->led = true;
        pthread_mutex_unlock(&loop->lock);
        int rc = receive(loop, &buffer);
        if (rc > 0)
            serve(worker, &buffer);
        pthread_mutex_lock(&loop->lock);
        loop->waiting -= worker->waits;
        worker->waits = false;
        if (rc <= 0)
            end_locked(loop, rc == 0 ? 1 : rc);
    }
    pthread_mutex_unlock(&loop->lock);
    free(buffer.mem);
    scratch_free(self.scratch);
    return NULL;
}

int loop_start(struct fuse_session *session, const struct server_config *config,
               struct loop **out_loop)
{
    struct loop *loop = *out_loop = calloc(1, sizeof *loop);
    if (!loop)
        return error_no_memory();
    loop->session = session;
    loop->process = getpid();
    loop->device = fuse_session_fd(session);
    loop->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->stopper = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->max_threads = config->max_threads;
    loop->many_threads = config->many_threads;
    pthread_mutex_init(&loop->lock, NULL);
    pthread_cond_init(&loop->vacancy, NULL);

    pthread_mutex_lock(&loop->lock);
    if (loop->alarm >= 0 && loop->stopper >= 0 && fcntl(loop->device, F_SETFL, O_NONBLOCK) == 0)
        call_follower_locked(loop);
    int rc = loop->thread_count > 0 ? 0 : error_from_errno("cannot start serving");
    pthread_mutex_unlock(&loop->lock);
    if (rc < 0) {
        loop_stop(loop);
        *out_loop = NULL;
    }
    return rc;
}

int loop_stop(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    end_locked(loop, 0);
    pthread_mutex_unlock(&loop->lock);
    for (struct worker *worker = loop->workers; worker; worker = worker->next)
        pthread_join(worker->thread, NULL);
    for (struct worker *worker = loop->workers, *next; worker; worker = next) {
        next = worker->next;
        free(worker);
    }

    int result = loop->result;
    close(loop->alarm);
    close(loop->stopper);
    pthread_cond_destroy(&loop->vacancy);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
    return result < 0 ? error_set(-result, "cannot read /dev/fuse: %s", strerror(-result)) : result;
}

int loop_alarm(const struct loop *loop)
{
    return loop->alarm;
}

enum loop_state loop_watch(struct loop *loop)
{
    eventfd_t alarms;
    eventfd_read(loop->alarm, &alarms);
    pthread_mutex_lock(&loop->lock);
    bool stalled = loop->taken == loop->taken_at_watch;
    loop->taken_at_watch = loop->taken;
    if (stalled && !loop->led)
        call_follower_locked(loop);
    /* Idle only once no request is under way: its end may leave something to tidy. */
    loop->watched = !(stalled && loop->resting && loop->followers + 1 == loop->thread_count);
    enum loop_state state = loop->ended ? LOOP_ENDED : loop->watched ? LOOP_BUSY : LOOP_IDLE;
    pthread_mutex_unlock(&loop->lock);
    return state;
}
