/* The life of a draft, as a state machine. src/README.md has it as a diagram. */
#ifndef VFS_EDIT_STATE_H
#define VFS_EDIT_STATE_H

#include <stdbool.h>

enum edit_state {
    /* These have writers. */
    EDIT_CLEAN = 1, /* There is nothing to commit. */
    EDIT_DIRTY,     /* It commits at a close or an fsync at which it is complete. */
    EDIT_REFUSED,   /* A write or a commit failed. Nobody joins, but its other writers go on. */
    EDIT_OUTDATED,  /* It is an update that its own process has saved over, and cannot commit. */
    /* These have no writer, and hold themselves until their authors are gone. */
    EDIT_WAITING,   /* It is a bare header, for which open_memmap will come back. */
    EDIT_LINGERING, /* It is a refused temporary file, which its maker expects to remove. */
    /* These are final. */
    EDIT_DONE,    /* All that was written is committed. */
    EDIT_DROPPED, /* Nobody sees it by name, and it never commits. */
    EDIT_STATE_LIMIT
};

enum edit_event {
    EVENT_WRITE,   /* The bytes changed. */
    EVENT_UNDO,    /* They changed so that nothing is left to commit. */
    EVENT_COMMIT,  /* They were committed. */
    EVENT_REFUSE,  /* A write or a commit failed. */
    EVENT_REPAIR,  /* An unfinished array was taken back. */
    EVENT_OUTDATE, /* One of its authors committed a later draft of the name. */
    EVENT_JOIN,    /* A writer opened it. */
    EVENT_SUSPEND, /* Its last writer left, but an author may come back. */
    EVENT_END,     /* Its last writer left, or its wait is over. */
    EVENT_ABANDON, /* Its open never reached the process, or was not meant for an array. */
    EDIT_EVENT_LIMIT
};

enum edit_state edit_state_after(enum edit_state state, enum edit_event event);

static inline bool edit_state_has_writers(enum edit_state state)
{
    return state <= EDIT_OUTDATED;
}

static inline bool edit_state_waits(enum edit_state state)
{
    return state == EDIT_WAITING || state == EDIT_LINGERING;
}

static inline bool edit_state_is_refused(enum edit_state state)
{
    return state == EDIT_REFUSED || state == EDIT_LINGERING;
}

#endif
