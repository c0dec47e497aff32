#include "offer/mailbox.h"

#include "base/error.h"
#include "base/file.h"
#include "base/futex.h"
#include "base/grow.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#define FOLDER "offers"
#define BOARD "board"
#define NEXT_LIST "list.new"
#define NUMBER_DIGITS 16
#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* How often a new mailbox may be taken for a dead one, and removed, before it is locked. */
#define CREATE_ATTEMPTS 100

struct message_name mailbox_name(const char *prefix, uint64_t number)
{
    struct message_name name;
    snprintf(name.text, sizeof name.text, "%s%0*" PRIx64, prefix, NUMBER_DIGITS, number);
    return name;
}

/* Any result but 0 ends the listing. */
typedef int name_fn(void *context, int folder, const char *name);

static int each_name(int parent, const char *path, name_fn *visit, void *context)
{
    int fd = openat(parent, path, OPEN_FOLDER);
    if (fd < 0)
        return errno == ENOENT ? 0 : error_from_errno("cannot list the arena's offers");
    DIR *listing = fdopendir(fd);
    if (!listing) {
        close(fd);
        return error_no_memory();
    }
    int rc = 0;
    for (const struct dirent *entry; rc == 0 && (entry = readdir(listing));)
        rc = entry->d_name[0] == '.' ? 0 : visit(context, fd, entry->d_name);
    closedir(listing);
    return rc;
}

struct number_search {
    const char *prefix;
    struct numbers *numbers;
};

static int add_number(void *context, int folder, const char *name)
{
    (void)folder;
    const struct number_search *search = context;
    size_t size = strlen(search->prefix);
    if (strncmp(name, search->prefix, size) != 0)
        return 0;
    uint64_t number = strtoull(name + size, NULL, 16);
    if (strcmp(name, mailbox_name(search->prefix, number).text) != 0)
        return 0;
    struct numbers *numbers = search->numbers;
    int rc = grow(&numbers->values, &numbers->capacity, numbers->count + 1);
    if (rc == 0)
        numbers->values[numbers->count++] = number;
    return rc;
}

static int rising(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static int find_numbers(int parent, const char *path, const char *prefix, struct numbers *numbers)
{
    *numbers = (struct numbers){0};
    int rc = each_name(parent, path, add_number, &(struct number_search){prefix, numbers});
    if (numbers->count > 1)
        qsort(numbers->values, numbers->count, sizeof *numbers->values, rising);
    return rc;
}

int mailbox_find_all(int arena, struct numbers *out_ids)
{
    return find_numbers(arena, FOLDER, "", out_ids);
}

int mailbox_find_messages(const struct mailbox *mailbox, const char *prefix,
                          struct numbers *out_numbers)
{
    return find_numbers(mailbox->fd, ".", prefix, out_numbers);
}

int mailbox_measure(const struct mailbox *mailbox, const char *prefix, uint64_t *out_bytes)
{
    *out_bytes = 0;
    struct numbers numbers;
    int rc = mailbox_find_messages(mailbox, prefix, &numbers);
    for (size_t i = 0; rc == 0 && i < numbers.count; i++) {
        struct stat status;
        if (fstatat(mailbox->fd, mailbox_name(prefix, numbers.values[i]).text, &status, 0) == 0)
            *out_bytes += (uint64_t)status.st_size;
    }
    free(numbers.values);
    return rc;
}

/*
 * Whoever may use the arena may use what is in a mailbox, whoever made it. Only root can give a
 * file away, and only its files need that.
 */
static void share_like_arena(int arena, int fd, mode_t most)
{
    struct stat status;
    if (fstat(arena, &status) < 0)
        return;
    bool in_group =
        fchown(fd, status.st_uid, status.st_gid) == 0 || fchown(fd, (uid_t)-1, status.st_gid) == 0;
    mode_t writers = status.st_mode & (in_group ? 0022 : 0002);
    fchmod(fd, (0700 | writers << 1 | writers | writers >> 1) & most);
}

/* Returns the descriptor of a folder that it makes, or with `may_exist` finds. */
static int make_folder(int arena, int parent, const char *name, bool may_exist)
{
    bool made = mkdirat(parent, name, 0700) == 0;
    int fd = made || (may_exist && errno == EEXIST) ? openat(parent, name, OPEN_FOLDER) : -1;
    if (fd < 0)
        return error_from_errno("cannot make a folder for offers in the arena");
    if (made)
        share_like_arena(arena, fd, 0777);
    return fd;
}

int mailbox_new_file(const struct mailbox *mailbox)
{
    /* The arena's folder stays when a job ends, and a file is as good there until it is linked. */
    int fd = openat(mailbox->arena, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_from_errno("cannot make a file in the arena's folder");
    share_like_arena(mailbox->arena, fd, 0666);
    return fd;
}

int mailbox_open_file(const struct mailbox *mailbox, const char *name)
{
    int fd = openat(mailbox->fd, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? error_from_errno("cannot open the file %s of a job", name) : fd;
}

static int link_file(const struct mailbox *mailbox, int fd, const char *name)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (linkat(AT_FDCWD, path, mailbox->fd, name, AT_SYMLINK_FOLLOW) < 0)
        return error_from_errno("cannot link %s as the file %s of a job", path, name);
    return 0;
}

static int map_board(struct mailbox *mailbox, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_from_errno("cannot examine the board of a job");
    if (status.st_size < (off_t)sizeof *mailbox->board)
        return error_set(EIO, "the board of a job is cut short");
    void *board = mmap(NULL, sizeof *mailbox->board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (board == MAP_FAILED)
        return error_from_errno("cannot map the board of a job");
    mailbox->board = board;
    mailbox->uid = status.st_uid;
    mailbox->gid = status.st_gid;
    return 0;
}

static int make_board(struct mailbox *mailbox)
{
    int fd = mailbox_new_file(mailbox);
    if (fd < 0)
        return fd;
    static const char zeros[sizeof(struct mailbox_board)];
    int rc = file_write(fd, zeros, sizeof zeros);
    if (rc == 0 && (rc = map_board(mailbox, fd)) == 0) {
        mailbox->board->pid_namespace = mailbox_pid_namespace();
        mailbox->board->pid = getpid();
        rc = link_file(mailbox, fd, BOARD);
    }
    close(fd);
    return rc;
}

static int try_create(struct mailbox *mailbox, int arena)
{
    *mailbox = (struct mailbox){arena, .fd = -1, .id = (uint64_t)clock_now(CLOCK_REALTIME)};
    int parent = make_folder(arena, arena, FOLDER, true);
    if (parent < 0)
        return parent;
    int fd = make_folder(arena, parent, mailbox_name("", mailbox->id).text, false);
    close(parent);
    if (fd < 0)
        return fd;
    mailbox->fd = fd;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_from_errno("cannot lock a folder for offers");
    return make_board(mailbox);
}

int mailbox_create(struct mailbox *mailbox, int arena)
{
    for (int attempt = 1;; attempt++) {
        int rc = try_create(mailbox, arena);
        if (rc < 0)
            mailbox_close(mailbox);
        bool raced = rc == -ENOENT || rc == -EEXIST || rc == -EWOULDBLOCK;
        if (!raced || attempt == CREATE_ATTEMPTS)
            return rc;
    }
}

bool mailbox_is_alive(const struct mailbox *mailbox)
{
    return flock(mailbox->fd, LOCK_SH | LOCK_NB) < 0;
}

int mailbox_open(struct mailbox *mailbox, int arena, uint64_t id)
{
    *mailbox = (struct mailbox){arena, .id = id};
    mailbox->fd = openat(arena, mailbox_name(FOLDER "/", id).text, OPEN_FOLDER);
    if (mailbox->fd < 0)
        return error_from_errno("cannot open the folder of a job");
    if (!mailbox_is_alive(mailbox)) {
        mailbox_remove(mailbox);
        return error_set(ENOENT, "the job has ended");
    }
    int fd = mailbox_open_file(mailbox, BOARD);
    if (fd < 0)
        return fd;
    int rc = map_board(mailbox, fd);
    close(fd);
    return rc == 0 && mailbox->board->list == 0 ? error_set(ENOENT, "the job offers nothing") : rc;
}

void mailbox_close(struct mailbox *mailbox)
{
    if (mailbox->board)
        munmap(mailbox->board, sizeof *mailbox->board);
    if (mailbox->fd >= 0)
        close(mailbox->fd);
    mailbox->board = NULL;
    mailbox->fd = -1;
}

/* Whatever cannot be removed is left for the next process that finds it. */
static int remove_file(void *context, int folder, const char *name)
{
    (void)context;
    unlinkat(folder, name, 0);
    return 0;
}

static int remove_folder(void *context, int parent, const char *name)
{
    each_name(parent, name, remove_file, context);
    unlinkat(parent, name, AT_REMOVEDIR);
    return 0;
}

void mailbox_remove(const struct mailbox *mailbox)
{
    remove_folder(NULL, mailbox->arena, mailbox_name(FOLDER "/", mailbox->id).text);
    /* With the last job goes the folder, so that an arena without jobs pays nothing for them. */
    unlinkat(mailbox->arena, FOLDER, AT_REMOVEDIR);
    flock(mailbox->fd, LOCK_UN);
    if (mailbox->board)
        mailbox_announce(mailbox);
}

void mailbox_remove_all(int arena)
{
    each_name(arena, FOLDER, remove_folder, NULL);
    unlinkat(arena, FOLDER, AT_REMOVEDIR);
}

int mailbox_replace_list(const struct mailbox *mailbox, int fd)
{
    unlinkat(mailbox->fd, NEXT_LIST, 0);
    int rc = link_file(mailbox, fd, NEXT_LIST);
    if (rc == 0 && renameat(mailbox->fd, NEXT_LIST, mailbox->fd, MAILBOX_LIST) < 0)
        rc = error_from_errno("cannot replace the list of offers");
    return rc;
}

int mailbox_post(const struct mailbox *mailbox, int fd, const char *prefix, uint64_t *out_number)
{
    *out_number = ++mailbox->board->serial;
    mailbox->board->begun++;
    int rc = link_file(mailbox, fd, mailbox_name(prefix, *out_number).text);
    mailbox->board->posted++;
    futex_wake(&mailbox->board->posted);
    return rc;
}

void mailbox_announce(const struct mailbox *mailbox)
{
    mailbox->board->news++;
    futex_wake(&mailbox->board->news);
}

uint64_t mailbox_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}
