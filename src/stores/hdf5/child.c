/* The child process that runs libhdf5, from its start to its end. */
#include "stores/hdf5/library.h"

#ifdef H5_VERS_MAJOR

#include "stores/damage.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long libhdf5 may compute, and how long it may wait for a disk, before it gets anywhere. */
#define STALL_CPU_SECONDS 5
#define STALL_SECONDS 300
/* How much memory it may add to what the child has of its parent's. */
#define MEMORY_ALLOWANCE (2 * GIB)

void hdf5_note_progress(void)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = STALL_CPU_SECONDS}, NULL);
    alarm(STALL_SECONDS);
}

static void limit_memory(void)
{
    char text[32] = "";
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, text, sizeof text - 1) > 0) {
        rlim_t limit = strtoull(text, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE) + MEMORY_ALLOWANCE;
        setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit});
    }
    close(fd);
}

/* Keeps two descriptors, so that the child holds none of the parent's locks, and prints nothing. */
static void close_others(int first, int second)
{
    unsigned low = (unsigned)(first < second ? first : second),
             high = (unsigned)(first < second ? second : first);
    if (low > 0)
        close_range(0, low - 1, 0);
    if (high > low + 1)
        close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0u, 0);
}

/* A crash has to end the child quietly, and never run one of the program's handlers. */
static void leave_parent_behind(int input_fd, int listing_fd)
{
    sigset_t none;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0);
    limit_memory();
    close_others(input_fd, listing_fd);
    hdf5_note_progress();
}

static _Noreturn void run_child(const struct input *input, uint64_t start, uint64_t size, int fd)
{
    leave_parent_behind(input->fd, fd);
    hid_t file;
    int rc = hdf5_open_file(input, start, size, &file);
    if (rc == 0)
        rc = hdf5_walk(file, fd);
    struct text last = {0};
    listing_add_number(&last, rc == 0 ? HDF5_END : HDF5_FAILURE);
    if (rc < 0) {
        listing_add_number(&last, (uint64_t)-rc);
        listing_add_string(&last, npyfs_last_error(), strlen(npyfs_last_error()));
    }
    _exit(last.failed || file_write(fd, last.data, last.size) < 0);
}

/*
 * Reads until the pipe ends. A fork in another thread may have kept its other end open, so a child
 * that is gone ends it too.
 */
static int collect(int fd, pid_t child, struct text *listing)
{
    for (bool gone = false;;) {
        char bytes[32 * KIB];
        int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, gone ? 0 : 100);
        ssize_t size = ready > 0 ? read(fd, bytes, sizeof bytes) : ready;
        if (size < 0 && errno != EINTR)
            return error_from_errno("cannot hear from the process that lists it");
        if (size == 0 && (ready > 0 || gone))
            return 0;
        if (size > 0)
            text_add(listing, bytes, (size_t)size);
        if (listing->failed || listing->size > INDEX_MAX_BYTES)
            return listing->failed ? text_status(listing) : error_index_too_long();
        siginfo_t info = {0};
        if (ready == 0)
            gone = waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) < 0 ||
                   info.si_pid != 0;
    }
}

/* A program that reaps all children leaves us no status. A listing that ends early tells, then. */
static int reap(pid_t child, int rc)
{
    int status = 0;
    if (rc < 0)
        kill(child, SIGKILL);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (rc < 0 || !WIFSIGNALED(status))
        return rc;
    bool stalled = WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGALRM;
    return error_set(EIO, "found an HDF5 file on which libhdf5 %s; it is damaged",
                     stalled ? "gets stuck" : "crashes");
}

int hdf5_make_listing(const struct input *input, uint64_t start, uint64_t size,
                      struct text *out_listing)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno("cannot make a pipe to list it");

    /* No handler of the program's may run in the child before it has reset them. */
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pid_t child = fork();
    if (child == 0)
        run_child(input, start, size, ends[1]);
    int rc = child < 0 ? error_from_errno("cannot start a process to list it") : 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);

    close(ends[1]);
    if (rc == 0)
        rc = collect(ends[0], child, out_listing);
    close(ends[0]);
    return child < 0 ? rc : reap(child, rc);
}

#else

int hdf5_make_listing(const struct input *input, uint64_t start, uint64_t size,
                      struct text *out_listing)
{
    (void)input;
    (void)start;
    (void)size;
    (void)out_listing;
    return error_set(ENOTSUP,
                     "found an HDF5 file, but npyfs was built without libhdf5; install its "
                     "headers (on Debian: apt install libhdf5-dev), and build npyfs anew");
}

#endif
