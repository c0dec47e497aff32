#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MEMORY = 1 << 0,
    IO = 1 << 1,
    FULL = 1 << 2,
    KILL = 1 << 3,
    READS = IO,
    CHANGES = IO | KILL,
    GROWS = IO | KILL | FULL,
};

static int armed;
static long fatal_number;
static atomic_long calls, live_blocks;

void shim_arm(const char *kind, long number)
{
    static const char *const kinds[] = {"memory", "io", "full", "kill"};
    armed = 0;
    for (int i = 0; i < 4; i++)
        armed |= strncmp(kind, kinds[i], strlen(kinds[i])) == 0 ? 1 << i : 0;
    fatal_number = number;
    calls = 0;
}

bool shim_fired(void)
{
    return calls >= fatal_number;
}

long shim_live_blocks(void)
{
    return live_blocks;
}

__attribute__((constructor)) static void arm_from_environment(void)
{
    const char *fault = getenv("FAULT");
    if (fault)
        shim_arm(fault, strtol(strchr(fault, ':') + 1, NULL, 10));
    unsetenv("FAULT"); /* spares fusermount3 */
}

__attribute__((destructor)) static void report(void)
{
    const char *path = armed ? getenv("FAULT_REPORT") : NULL;
    armed = 0;
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) {
        fprintf(file, "%ld\n", (long)calls);
        fclose(file);
    }
}

static bool fails(int kinds)
{
    if (!(armed & kinds) || ++calls != fatal_number)
        return false;
    if (armed == KILL)
        raise(SIGKILL);
    errno = armed == MEMORY ? ENOMEM : armed == FULL ? ENOSPC : EIO;
    return true;
}

/* Pipes, sockets and /dev/fuse are the tests' own means of talking to the program. */
static bool fails_on(int fd, int kinds)
{
    struct stat status;
    return (armed & kinds) && fstat(fd, &status) == 0 &&
           (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) && fd > STDERR_FILENO &&
           fails(kinds);
}

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static void *counted(void *block)
{
    live_blocks += block != NULL;
    return block;
}

void *malloc(size_t size)
{
    return fails(MEMORY) ? NULL : counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
    return fails(MEMORY) ? NULL : counted(__libc_calloc(count, size));
}

void *realloc(void *block, size_t size)
{
    if (!block)
        return malloc(size);
    return fails(MEMORY) ? NULL : __libc_realloc(block, size);
}

int posix_memalign(void **out_block, size_t alignment, size_t size)
{
    *out_block = fails(MEMORY) ? NULL : counted(__libc_memalign(alignment, size));
    return *out_block ? 0 : ENOMEM;
}

void free(void *block)
{
    live_blocks -= block != NULL;
    __libc_free(block);
}

static bool sync_fails(int fd)
{
    const char *socket = getenv("SYNC_SOCKET");
    if (socket) {
        char link[64], path[4096];
        int peer = (int)strtol(socket, NULL, 10);
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        ssize_t size = readlink(link, path, sizeof path);
        if (size < 0 || write(peer, path, (size_t)size) < 0 || read(peer, path, 1) != 1)
            abort();
    }
    return fails_on(fd, GROWS);
}

/* Every argument of these calls travels in a register, so each can be passed on as a long. */
#define WRAP(name, failure)                                                                        \
    long shim_##name(long a, long b, long c, long d, long e, long f) __asm__(#name);               \
    long shim_##name(long a, long b, long c, long d, long e, long f)                               \
    {                                                                                              \
        static long (*_Atomic real)(long, long, long, long, long, long);                           \
        if (!real)                                                                                 \
            real = __extension__(long (*)(long, long, long, long, long, long))                     \
                dlsym(RTLD_NEXT, #name);                                                           \
        return (failure) ? -1 : real(a, b, c, d, e, f);                                            \
    }

WRAP(open64, fails(b &O_CREAT ? GROWS : READS))
WRAP(openat64, fails(c &O_CREAT ? GROWS : READS))
WRAP(mkdir, fails(GROWS))
WRAP(mkdirat, fails(GROWS))
WRAP(rename, fails(CHANGES))
WRAP(renameat, fails(CHANGES))
WRAP(renameat2, fails(CHANGES))
WRAP(linkat, fails(GROWS))
WRAP(pread64, fails_on((int)a, READS))
WRAP(pwrite64, fails_on((int)a, GROWS))
WRAP(write, fails_on((int)a, GROWS))
WRAP(ftruncate64, fails_on((int)a, CHANGES))
WRAP(fallocate64, fails_on((int)a, GROWS))
WRAP(lseek64, fails_on((int)a, READS))
WRAP(mmap64, fails_on((int)e, READS))
WRAP(fsync, sync_fails((int)a))
WRAP(fdatasync, sync_fails((int)a))
