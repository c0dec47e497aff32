#include "arena_kit.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

npyfs_arena *kit_open(uint32_t flags, uint64_t capacity)
{
    npyfs_options options = {sizeof options, flags | NPYFS_OPEN_CREATE, .capacity = capacity};
    npyfs_arena *arena;
    assert_ok(arena_open(unit_path("arena"), &options, &arena));
    return arena;
}

static int fail_test(void *context, const char *fault)
{
    (void)context;
    ck_abort_msg("the check says: %s", fault);
    return 0;
}

void kit_check(npyfs_arena *arena)
{
    assert_ok(provider_check(npyfs_arena_provider(arena), fail_test, NULL));
}

void kit_close(npyfs_arena *arena)
{
    kit_check(arena);
    npyfs_arena_close(arena);
}

static struct layout vector(uint64_t bytes)
{
    struct layout layout;
    assert_ok(
        layout_init(&layout, dtype_of(DTYPE_INT32), 1, &(int64_t){(int64_t)bytes / 4}, false));
    return layout;
}

void kit_fill(npyfs_tensor *tensor, int32_t value)
{
    uint64_t bytes = tensor->layout.bytes;
    memcpy(tensor->data, &value, min_u64(bytes, sizeof value));
    for (uint64_t done = sizeof value; done < bytes; done *= 2)
        memcpy((char *)tensor->data + done, tensor->data, min_u64(done, bytes - done));
}

npyfs_tensor *kit_tensor(uint64_t bytes, int32_t value)
{
    struct layout layout = vector(bytes);
    npyfs_tensor *tensor;
    assert_ok(tensor_new(&layout, &tensor));
    kit_fill(tensor, value);
    return tensor;
}

npyfs_tensor *kit_draft(npyfs_arena *arena, uint64_t bytes, int32_t value)
{
    struct layout layout = vector(bytes);
    npyfs_tensor *draft;
    assert_ok(provider_allocate(npyfs_arena_provider(arena), "draft.npy", &layout, &draft));
    kit_fill(draft, value);
    return draft;
}

npyfs_tensor *kit_share(npyfs_arena *arena, const char *name, uint64_t bytes)
{
    npyfs_tensor *tensor;
    assert_ok(npyfs_arena_share(arena, name, "int32", 1, &(int64_t){(int64_t)bytes / 4}, &tensor));
    return tensor;
}

int32_t kit_value(const npyfs_tensor *tensor)
{
    const int32_t *values = tensor->data;
    if (memcmp(values, values + 1, tensor->layout.bytes - sizeof *values) != 0)
        ck_abort_msg("a tensor that begins with %d is torn", *values);
    return *values;
}

int32_t kit_load(npyfs_provider *provider, const char *name)
{
    npyfs_tensor *tensor;
    assert_ok(npyfs_provider_load(provider, NULL, name, &tensor));
    int32_t value = kit_value(tensor);
    npyfs_tensor_release(tensor);
    return value;
}

int32_t kit_get(npyfs_arena *arena, const char *name)
{
    return kit_load(npyfs_arena_provider(arena), name);
}

int kit_put(npyfs_arena *arena, const char *name, uint64_t bytes, int32_t value)
{
    npyfs_tensor *tensor = kit_tensor(bytes, value);
    npyfs_array array;
    assert_ok(npyfs_tensor_view(tensor, &array));
    int rc = npyfs_arena_put(arena, name, &array, NULL);
    npyfs_tensor_release(tensor);
    return rc;
}

struct entry kit_stat(npyfs_arena *arena, const char *path)
{
    struct entry entry;
    assert_ok(provider_stat(npyfs_arena_provider(arena), path, &entry));
    return entry;
}

static int add_path(void *text, const char *path, const char *name, const struct entry *entry)
{
    (void)name;
    text_add_format(text, "%s%s ", path, entry->folder ? "/" : "");
    return 0;
}

const char *kit_tree(npyfs_provider *provider)
{
    static struct text text;
    text_add_string(&text, "");
    text_truncate(&text, 0);
    assert_ok(provider_list(provider, "", true, add_path, &text));
    return text.data;
}

uint64_t kit_used(npyfs_arena *arena)
{
    uint64_t used, capacity;
    assert_ok(npyfs_arena_usage(arena, &used, &capacity));
    return used;
}

uint64_t kit_resident(const char *file)
{
    char name[64];
    struct stat status;
    snprintf(name, sizeof name, "arena/%s", file);
    ck_assert_int_eq(stat(unit_path(name), &status), 0);
    return (uint64_t)status.st_blocks * 512;
}

struct child kit_fork(void)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t pid = fork();
    ck_assert_int_ge(pid, 0);
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[pid != 0]);
    return (struct child){pid, ends[pid == 0]};
}

void kit_signal(struct child child)
{
    ck_assert_int_eq(write(child.socket, "", 1), 1);
}

void kit_await(struct child child)
{
    char byte;
    ck_assert_msg(read(child.socket, &byte, 1) == 1, "the other process has ended");
}

static int reap(struct child child)
{
    int status;
    ck_assert_int_eq(waitpid(child.pid, &status, 0), child.pid);
    close(child.socket);
    return status;
}

void kit_join(struct child child)
{
    if (child.pid == 0)
        _exit(0);
    ck_assert_int_eq(reap(child), 0);
}

void kit_kill(struct child child)
{
    ck_assert_int_eq(kill(child.pid, SIGKILL), 0);
    ck_assert_int_eq(WTERMSIG(reap(child)), SIGKILL);
}
