#include "base/parallel.h"

#include "base/error.h"
#include "base/util.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct shared_work {
    piece_fn *run;
    void *context;
    uint64_t count;
    _Atomic uint64_t next;
    atomic_bool failed;
    cpu_set_t processors; /* the caller's, or none if they are not known */
};

struct worker {
    struct shared_work *work;
    size_t number;
    pthread_t thread;
    /* Its failure, if any. The message is copied because each thread has its own. */
    int rc;
    uint64_t failed_piece;
    char message[ERROR_MESSAGE_MAX];
};

static _Thread_local bool in_parallel_work;

static uint64_t usable_processors(void)
{
    cpu_set_t set;
    /* The call fails on a machine with more processors than the set holds. */
    return sched_getaffinity(0, sizeof set, &set) == 0 ? (uint64_t)CPU_COUNT(&set) : CPU_SETSIZE;
}

static uint64_t thread_limit(void)
{
    const char *setting = getenv("NPYFS_THREADS");
    if (!setting || !*setting)
        return PARALLEL_MAX_WORKERS;
    char *end = NULL;
    uint64_t limit = strtoull(setting, &end, 10);
    return *end ? PARALLEL_MAX_WORKERS : min_u64(max_u64(limit, 1), PARALLEL_MAX_WORKERS);
}

size_t parallel_workers(uint64_t size, uint64_t least)
{
    uint64_t wanted = size / least;
    if (wanted < 2 || in_parallel_work)
        return 1;
    return min_u64(wanted, min_u64(usable_processors(), thread_limit()));
}

static bool start(pthread_t *out_thread, const pthread_attr_t *attributes,
                  void *(*run)(void *context), void *context)
{
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    bool started = pthread_create(out_thread, attributes, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return started;
}

bool thread_start(pthread_t *out_thread, void *(*run)(void *context), void *context)
{
    return start(out_thread, NULL, run, context);
}

static void take_pieces(struct worker *worker)
{
    struct shared_work *work = worker->work;
    for (uint64_t piece; !work->failed && (piece = work->next++) < work->count;) {
        worker->rc = work->run(work->context, worker->number, piece);
        if (worker->rc < 0) {
            work->failed = true;
            worker->failed_piece = piece;
            snprintf(worker->message, sizeof worker->message, "%s", npyfs_last_error());
        }
    }
}

static void *run_helper(void *context)
{
    struct worker *worker = context;
    sched_setaffinity(0, sizeof worker->work->processors, &worker->work->processors);
    in_parallel_work = true;
    take_pieces(worker);
    return NULL;
}

/*
 * It starts away from the caller's processor, and may then go anywhere. A scheduler that packs
 * threads together, to let processors idle, takes longer to part them than most work lasts.
 */
static bool start_helper(struct worker *worker)
{
    cpu_set_t others = worker->work->processors;
    CPU_CLR((size_t)sched_getcpu(), &others);
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    bool started = pthread_attr_setaffinity_np(&attributes, sizeof others, &others) == 0 &&
                   start(&worker->thread, &attributes, run_helper, worker);
    pthread_attr_destroy(&attributes);
    return started || thread_start(&worker->thread, run_helper, worker);
}

int parallel_run(size_t workers, uint64_t count, piece_fn *run, void *context)
{
    struct shared_work work = {.run = run, .context = context, .count = count};
    struct worker crew[PARALLEL_MAX_WORKERS];
    size_t wanted = min_u64(min_u64(workers, count), PARALLEL_MAX_WORKERS), started = 1;
    if (wanted > 1)
        sched_getaffinity(0, sizeof work.processors, &work.processors);
    for (; started < wanted; started++) {
        crew[started] = (struct worker){.work = &work, .number = started};
        if (!start_helper(&crew[started]))
            break;
    }

    bool was_inside = in_parallel_work;
    in_parallel_work |= started > 1;
    crew[0] = (struct worker){.work = &work};
    take_pieces(&crew[0]);
    in_parallel_work = was_inside;

    const struct worker *first = &crew[0];
    for (size_t i = 1; i < started; i++) {
        pthread_join(crew[i].thread, NULL);
        if (crew[i].rc < 0 && (first->rc >= 0 || crew[i].failed_piece < first->failed_piece))
            first = &crew[i];
    }
    return first->rc < 0 ? error_set(-first->rc, "%s", first->message) : 0;
}
