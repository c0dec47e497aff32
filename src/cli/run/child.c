/*
 * A signal to the process group, such as Ctrl-C, reaches the child directly and must not reach it
 * a second time through us. Nothing in a signal tells how it was addressed. So an idle process, the
 * witness, stays in the group: what it did not get too was sent to us alone.
 */
#include "cli/run/child.h"

#include "base/clock.h"

#include <stdbool.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel signals a group's members one after the other. */
#define WITNESS_PATIENCE_MS 20

struct witness {
    pid_t pid;
    int socket;
};

void signals_hold(struct signals *out_signals)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &out_signals->mask);
    /* If SIGCHLD were ignored, the kernel would discard the child's status. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &out_signals->on_child);
}

void signals_restore(const struct signals *signals)
{
    sigaction(SIGCHLD, &signals->on_child, NULL);
    sigprocmask(SIG_SETMASK, &signals->mask, NULL);
}

static sigset_t set_of(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static _Noreturn void testify(int socket)
{
    const struct timespec patience = {.tv_nsec = WITNESS_PATIENCE_MS * NS_PER_MS};
    for (int number; read(socket, &number, sizeof number) == sizeof number;) {
        sigset_t asked = set_of(number);
        char got = (char)(sigtimedwait(&asked, NULL, &patience) == number);
        if (write(socket, &got, 1) != 1)
            break;
    }
    _exit(0);
}

/* If it cannot be started, every signal is passed on. */
static struct witness witness_start(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return (struct witness){-1, -1};
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        testify(ends[1]);
    }
    close(ends[1]);
    return (struct witness){pid, ends[0]};
}

static bool witness_got(const struct witness *witness, int number)
{
    char got = 0;
    return witness->pid > 0 && send(witness->socket, &number, sizeof number, MSG_NOSIGNAL) > 0 &&
           read(witness->socket, &got, 1) == 1 && got;
}

static void witness_end(const struct witness *witness)
{
    if (witness->socket >= 0)
        close(witness->socket);
    if (witness->pid > 0 && kill(witness->pid, SIGKILL) == 0)
        waitpid(witness->pid, NULL, 0);
}

/* Makes a held signal pending, for its default action. */
static void invite(int number)
{
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

static bool is_pending(int number)
{
    sigset_t set;
    return sigpending(&set) == 0 && sigismember(&set, number) == 1;
}

static void succumb(int number)
{
    sigset_t set = set_of(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

static bool has_missed(const struct witness *witness, pid_t child, int number)
{
    return !witness_got(witness, number) || getpgid(child) != getpgrp();
}

/*
 * The shell takes the job for stopped only when we are. The stop is pending while the witness is
 * asked, so that a SIGCONT meanwhile cancels it, and is not cancelled by it.
 */
static void stop_with(const struct witness *witness, pid_t child, int number)
{
    invite(number);
    if (has_missed(witness, child, number) && is_pending(number))
        kill(child, number);
    succumb(number);
}

int child_await(pid_t child)
{
    struct witness witness = witness_start();
    sigset_t all;
    sigfillset(&all);
    int ending = 0;
    while (waitpid(child, &ending, WNOHANG) == 0) {
        int number = sigwaitinfo(&all, NULL);
        if (number < 0 || number == SIGCHLD)
            continue;
        if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
            stop_with(&witness, child, number);
        else if (has_missed(&witness, child, number))
            kill(child, number);
    }
    witness_end(&witness);
    return ending;
}

int child_mirror(int ending)
{
    if (!WIFSIGNALED(ending))
        return WEXITSTATUS(ending);
    /* A core of this process would replace the child's. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    invite(WTERMSIG(ending));
    succumb(WTERMSIG(ending));
    return 128 + WTERMSIG(ending);
}
