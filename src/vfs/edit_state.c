#include "vfs/edit_state.h"

/* An event that is not listed for a state leaves it as it is. */
static const enum edit_state transitions[EDIT_STATE_LIMIT][EDIT_EVENT_LIMIT] = {
    [EDIT_CLEAN] =
        {
            [EVENT_WRITE] = EDIT_DIRTY,
            [EVENT_REFUSE] = EDIT_REFUSED,
            [EVENT_OUTDATE] = EDIT_OUTDATED,
            [EVENT_SUSPEND] = EDIT_DONE,
            [EVENT_END] = EDIT_DONE,
            [EVENT_ABANDON] = EDIT_DROPPED,
        },
    [EDIT_DIRTY] =
        {
            [EVENT_UNDO] = EDIT_CLEAN,
            [EVENT_COMMIT] = EDIT_CLEAN,
            [EVENT_REFUSE] = EDIT_REFUSED,
            [EVENT_OUTDATE] = EDIT_OUTDATED,
            [EVENT_SUSPEND] = EDIT_WAITING,
            [EVENT_END] = EDIT_DROPPED,
            [EVENT_ABANDON] = EDIT_DROPPED,
        },
    [EDIT_REFUSED] =
        {
            [EVENT_COMMIT] = EDIT_CLEAN,
            [EVENT_REPAIR] = EDIT_DIRTY,
            [EVENT_OUTDATE] = EDIT_OUTDATED,
            [EVENT_SUSPEND] = EDIT_LINGERING,
            [EVENT_END] = EDIT_DROPPED,
            [EVENT_ABANDON] = EDIT_DROPPED,
        },
    [EDIT_OUTDATED] =
        {
            [EVENT_SUSPEND] = EDIT_DROPPED,
            [EVENT_END] = EDIT_DROPPED,
            [EVENT_ABANDON] = EDIT_DROPPED,
        },
    [EDIT_WAITING] =
        {
            [EVENT_JOIN] = EDIT_DIRTY,
            [EVENT_END] = EDIT_DROPPED,
        },
    [EDIT_LINGERING] =
        {
            [EVENT_END] = EDIT_DROPPED,
        },
};

enum edit_state edit_state_after(enum edit_state state, enum edit_event event)
{
    return transitions[state][event] ? transitions[state][event] : state;
}
