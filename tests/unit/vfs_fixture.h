/* A filesystem on an empty arena, and calls that drive it as the kernel would. */
#ifndef TESTS_VFS_FIXTURE_H
#define TESTS_VFS_FIXTURE_H

#include "unit.h"

#include "base/util.h"
#include "vfs/vfs.h"

#include <fcntl.h>
#include <unistd.h>

static struct journal journal;
static npyfs_arena *arena;
static struct vfs *vfs;
static struct caller me, other;

static inline void set_up(void)
{
    npyfs_options options = {
        .struct_size = sizeof options, .flags = NPYFS_OPEN_CREATE, .capacity = 16 * MIB};
    assert_ok(npyfs_arena_open(unit_path("arena"), &options, &arena));
    journal_init(&journal, NULL);
    assert_ok(vfs_new(&(struct vfs_config){npyfs_arena_provider(arena), NULL, &journal, false, {0}},
                      &vfs));
    me = (struct caller){getpid(), getuid(), getgid()};
    other = (struct caller){getppid(), getuid(), getgid()};
}

static inline void tear_down(void)
{
    vfs_free(vfs, false);
    journal_deinit(&journal);
    npyfs_arena_close(arena);
}

/* The header of `count` bytes, and `written` of them, all equal to `value`. */
static inline struct text npy(int64_t count, size_t written, char value)
{
    struct layout layout;
    struct text text = {0};
    assert_ok(layout_init(&layout, dtype_of(DTYPE_UINT8), 1, &count, false));
    assert_ok(npy_header_write(&layout, NPY_WIDE, 0, &text));
    while (written-- > 0)
        text_add(&text, &value, 1);
    return text;
}

/* As open(2) does it, with its one retry. */
static inline struct handle *open_file(const struct caller *caller, const char *leaf, int flags)
{
    struct node_info info;
    struct opened opened = {0};
    int rc = -ESTALE;
    for (int attempt = 0; attempt < 2 && rc == -ESTALE; attempt++) {
        rc = vfs_lookup(vfs, caller, vfs_root(vfs), leaf, &info);
        if (rc == -ENOENT && flags & O_CREAT)
            rc = vfs_create(vfs, caller, vfs_root(vfs), leaf, flags, 0644, &info, &opened);
        else if (rc == 0)
            rc = vfs_open(vfs, caller, info.node, flags & ~O_CREAT, &opened);
        if (rc == 0 || rc == -ESTALE)
            vfs_forget(vfs, info.node, 1);
    }
    ck_assert_msg(rc == 0 || rc == -ENOENT, "open gave %d", rc);
    return opened.handle;
}

/* Takes the text. */
static inline int write_at(struct handle *handle, uint64_t offset, struct text text)
{
    int rc = vfs_write(vfs, handle, WRITE_AT, offset, text.data, text.size);
    text_deinit(&text);
    return rc;
}

static inline int close_file(const struct caller *caller, struct handle *handle)
{
    int rc = vfs_flush(vfs, caller, handle);
    vfs_release(vfs, handle);
    return rc;
}

static inline void save(const char *leaf, int64_t count, char value)
{
    struct handle *handle = open_file(&me, leaf, O_WRONLY | O_CREAT | O_TRUNC);
    assert_ok(write_at(handle, 0, npy(count, (size_t)count, value)));
    assert_ok(close_file(&me, handle));
}

static inline void collect(void *text, const struct iovec *parts, int count)
{
    for (int i = 0; i < count; i++)
        text_add(text, parts[i].iov_base, parts[i].iov_len);
}

static inline void assert_reads(struct handle *handle, const void *expected, size_t size)
{
    struct scratch *scratch = scratch_new();
    struct text found = {0};
    assert_ok(vfs_read(vfs, handle, 0, size + 1, scratch, collect, &found));
    ck_assert_uint_eq(found.size, size);
    ck_assert(memcmp(found.data, expected, size) == 0);
    text_deinit(&found);
    scratch_free(scratch);
}

/* Takes the text. */
static inline void assert_holds(const struct caller *caller, const char *leaf, struct text expected)
{
    struct handle *handle = open_file(caller, leaf, O_RDONLY);
    ck_assert_ptr_nonnull(handle);
    assert_reads(handle, expected.data, expected.size);
    vfs_release(vfs, handle);
    text_deinit(&expected);
}

static inline bool was_reported(const char *words)
{
    return journal.text.data && strstr(journal.text.data, words);
}

#endif
