/*
 * A mailbox is the folder offers/ID in an arena, through which one job and its readers talk. The
 * job holds flock(2) on it for as long as it lives. It has these files:
 *
 *   board      counters that all of them map
 *   list       a message that outlines the job's offers
 *   request.N  a message that the job turns into its answer, and then unlinks
 *   save.N     a message with what a reader saved over offers
 *
 * No lock that a reader can hold is ever waited for, and the job maps nothing that a reader
 * resizes.
 */
#ifndef OFFER_MAILBOX_H
#define OFFER_MAILBOX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#define MAILBOX_LIST "list"
#define MAILBOX_REQUEST "request."
#define MAILBOX_SAVE "save."

struct mailbox_board {
    /* Readers add to this futex for each message that they post. */
    _Atomic uint32_t posted;
    /* They add to this one first. It stays ahead if one of them is killed in between. */
    _Atomic uint32_t begun;
    /* The job adds to this futex when it answers or ends, and at a step if `listening` is set. */
    _Atomic uint32_t news;
    _Atomic uint32_t listening;
    /* The thread that came to the last safe point. */
    _Atomic int32_t thread;
    /* The last number that a message was given, and the number of the present list. */
    _Atomic uint64_t serial;
    _Atomic uint64_t list;
    /* The version of every offer, which each step raises, and when it last did. */
    _Atomic uint64_t version;
    _Atomic int64_t time_ns;
    /* The job's process, and the inode of the PID namespace in which that and `thread` count. */
    uint64_t pid_namespace;
    int32_t pid;
};

struct mailbox {
    int arena; /* The descriptor of the arena's folder, borrowed. */
    int fd;
    /* The time at which it was made, which no other in the arena has. */
    uint64_t id;
    uid_t uid;
    gid_t gid;
    struct mailbox_board *board;
};

/* Makes and locks a new one. A forked child must close it, or the job would seem to live on. */
int mailbox_create(struct mailbox *mailbox, int arena);

/* Opens a job's. -ENOENT if it has listed nothing yet, or is dead, in which case it is removed. */
int mailbox_open(struct mailbox *mailbox, int arena, uint64_t id);

/* Accepts one whose making or opening failed. */
void mailbox_close(struct mailbox *mailbox);

/* For one that was opened, not created. */
bool mailbox_is_alive(const struct mailbox *mailbox);

/* Removes its files, gives up its lock and wakes its readers. */
void mailbox_remove(const struct mailbox *mailbox);

/* Removes every mailbox of an arena that is being deleted. */
void mailbox_remove_all(int arena);

/* Numbers in rising order. Starts as {0}; free `values`. */
struct numbers {
    uint64_t *values;
    size_t count, capacity;
};

/* The ids of an arena's mailboxes, living or dead. */
int mailbox_find_all(int arena, struct numbers *out_ids);

/* The numbers of the messages whose names begin with `prefix`. */
int mailbox_find_messages(const struct mailbox *mailbox, const char *prefix,
                          struct numbers *out_numbers);

/* What those messages come to. */
int mailbox_measure(const struct mailbox *mailbox, const char *prefix, uint64_t *out_bytes);

struct message_name {
    char text[32];
};

struct message_name mailbox_name(const char *prefix, uint64_t number);

/* Each returns a descriptor. A new file has no name, so nothing is left if its maker dies. */
int mailbox_new_file(const struct mailbox *mailbox);
int mailbox_open_file(const struct mailbox *mailbox, const char *name);

/* Makes a new file the list. */
int mailbox_replace_list(const struct mailbox *mailbox, int fd);

/* Gives a new file the next number, and tells the job. -ENOENT if the mailbox has gone. */
int mailbox_post(const struct mailbox *mailbox, int fd, const char *prefix, uint64_t *out_number);

/* Wakes the readers that wait for the job. */
void mailbox_announce(const struct mailbox *mailbox);

/* The inode of this process's PID namespace, or 0 if that cannot be told. */
uint64_t mailbox_pid_namespace(void);

#endif
