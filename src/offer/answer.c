/* A job's answer to one request. */
#include "offer/job_inside.h"

#include "base/util.h"
#include "offer/message.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

struct answer {
    struct job *job;
    uint64_t request;
    int fd;
    struct message_header header;
    struct message_writer writer;
    /* The job's list, which of its items were asked for, and the first that is not written yet. */
    struct manifest *list;
    bool *chosen;
    size_t position;
    /* The first failure, which is all that the reader then gets. */
    int rc;
};

static int choose_items(struct answer *answer, const char *paths, size_t size)
{
    answer->chosen = calloc(answer->list->count + 1, sizeof *answer->chosen);
    int rc = answer->chosen ? 0 : error_no_memory();
    for (size_t at = 0; rc == 0 && at < size; at += strlen(paths + at) + 1)
        rc = manifest_choose(answer->list, paths + at, answer->chosen);
    return rc;
}

static int read_request(struct answer *answer)
{
    struct message_header *header = &answer->header;
    struct stat status;
    int rc = file_read_at(answer->fd, 0, header, sizeof *header);
    if (rc < 0)
        return rc;
    if ((header->kind != MESSAGE_REQUEST && header->kind != MESSAGE_FREEZE) ||
        fstat(answer->fd, &status) < 0 ||
        !range_fits(header->table_offset, header->table_size, (uint64_t)status.st_size))
        return error_set(EPROTO, "the request is damaged, or from a newer npyfs");
    char *paths = calloc(1, header->table_size + 1);
    if (!paths)
        return error_no_memory();
    rc = file_read_at(answer->fd, header->table_offset, paths, header->table_size);
    if (rc == 0)
        rc = choose_items(answer, paths, header->table_size);
    free(paths);
    /* The request stays whole until the answer is sent, so that one can be begun again. */
    message_start(&answer->writer, answer->fd, header->table_offset + header->table_size,
                  header->bytes);
    return rc;
}

/* This kind of lock is independent of the reader's flock(2). */
static bool lock_for_answer(int fd, short type)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type}) == 0;
}

static bool is_unanswered(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink > 0;
}

int answer_begin(struct job *job, uint64_t request, struct answer **out_answer)
{
    *out_answer = NULL;
    int fd = job->running ? job_open_request(job, request) : -ENOENT;
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    if (!lock_for_answer(fd, F_WRLCK) || !is_unanswered(fd)) {
        close(fd);
        return 0;
    }
    struct answer *answer = malloc(sizeof *answer);
    if (!answer) {
        close(fd);
        return error_no_memory();
    }
    refs_take(&job->refs);
    *answer = (struct answer){job, request, fd, .list = job_retain_list(job)};
    answer->rc = read_request(answer);
    *out_answer = answer;
    return 0;
}

const char *answer_next(struct answer *answer)
{
    /* A reader that has left a large request is spared the job's time from here on. */
    if (answer->rc == 0 && flock(answer->fd, LOCK_SH | LOCK_NB) == 0)
        answer->rc = -ECANCELED;
    while (answer->rc == 0 && answer->position < answer->list->count) {
        const struct item *item = &answer->list->items[answer->position];
        if (answer->chosen[answer->position++])
            return item->name;
        if (answer->header.kind == MESSAGE_FREEZE)
            answer->rc = message_add(&answer->writer, item->name, item->flags, item->tensor);
    }
    return NULL;
}

void answer_give(struct answer *answer, npyfs_tensor *tensor)
{
    const struct item *item = &answer->list->items[answer->position - 1];
    answer->rc = message_add(&answer->writer, item->name, item->flags | ITEM_FILLED, tensor);
}

void answer_refuse(struct answer *answer, int error, const char *reason)
{
    const struct item *item = &answer->list->items[answer->position - 1];
    answer->rc = message_add_refusal(&answer->writer, item->name, error, reason);
}

/* The reader takes the unlinking as its sign, so it never sees an answer that is half written. */
static void send_answer(struct answer *answer)
{
    const struct mailbox *mailbox = &answer->job->mailbox;
    struct message_header header = {.serial = ++mailbox->board->serial,
                                    .version = mailbox->board->version,
                                    .time_ns = mailbox->board->time_ns};
    int rc = answer->rc < 0 ? answer->rc : message_finish(&answer->writer, header);
    if (rc < 0) {
        header = (struct message_header){.kind = MESSAGE_FAILURE, .error = -rc};
        file_write_at(answer->fd, 0, &header, sizeof header);
    }
    unlinkat(mailbox->fd, mailbox_name(MAILBOX_REQUEST, answer->request).text, 0);
    mailbox_announce(mailbox);
}

void answer_end(struct answer *answer, bool send)
{
    if (!answer)
        return;
    if (send && answer->job->running)
        send_answer(answer);
    /* Closing is not enough if a child was forked meanwhile. */
    lock_for_answer(answer->fd, F_UNLCK);
    close(answer->fd);
    message_deinit(&answer->writer);
    manifest_release(answer->list);
    free(answer->chosen);
    job_release(answer->job);
    free(answer);
}
