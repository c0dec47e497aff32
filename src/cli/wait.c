/* npyfs wait */
#include "base/clock.h"
#include "cli/arguments.h"
#include "cli/command.h"
#include "cli/source.h"

#include <stdlib.h>
#include <unistd.h>

/* A source of any kind is looked at this often. A job's steps wake the wait at once. */
#define LOOK_NS (10 * NS_PER_MS)

static const struct syntax syntax = {
    .options = {{.name = "timeout", .value = "SECONDS"}},
    .operands = {"SOURCE", "NAME"},
    .help = "Usage: npyfs wait [--timeout SECONDS] SOURCE NAME\n"
            "\n"
            "Returns when the tensor next changes, appears or is removed. One that a job offers\n"
            "changes at each step. The status is 1 after the timeout, or if that job ends.\n"
            "\n"
            "  --timeout SECONDS    How long to wait (for ever)\n"
            "\n"
            "Example:\n"
            "  while npyfs wait mnt run/step; do cat mnt/run/step.txt; done\n",
};

static bool is_same(const struct place *a, const struct place *b)
{
    return a->exists == b->exists && a->entry.version == b->entry.version &&
           a->entry.stamp == b->entry.stamp;
}

static int watch_stored(npyfs_provider *source, const char *name, const struct place *first,
                        int64_t deadline)
{
    for (;;) {
        int64_t left = deadline - clock_now(CLOCK_MONOTONIC);
        if (left <= 0)
            return error_set(ETIMEDOUT, "timed out waiting for %s to %s", name,
                             first->exists ? "change" : "appear");
        struct timespec pause = clock_to_timespec(left < LOOK_NS ? left : LOOK_NS);
        nanosleep(&pause, NULL);
        struct place now;
        int rc = provider_find(source, name, &now);
        free(now.path);
        if (rc < 0 || !is_same(first, &now))
            return rc;
    }
}

static int await_change(npyfs_provider *source, const char *name, int64_t deadline)
{
    struct place first;
    uint64_t version;
    int rc = provider_find(source, name, &first);
    if (rc < 0)
        return rc;
    if (!first.exists && isatty(STDERR_FILENO))
        complain("there is no tensor %s yet; waiting for it to appear", name);
    rc = first.entry.offered
             ? provider_await_step(source, first.path, first.entry.version, deadline, &version)
             : watch_stored(source, name, &first, deadline);
    free(first.path);
    return rc;
}

int command_wait(int argc, char **argv)
{
    struct arguments arguments;
    if (!arguments_parse(&arguments, &syntax, argc, argv))
        return arguments.status;
    uint64_t timeout_ms = UINT64_MAX;
    if (arguments_seconds(&arguments, "timeout", &timeout_ms) < 0)
        return complain_of_usage("wait", "%s", npyfs_last_error());
    int64_t deadline = timeout_ms > INT64_MAX / 2 / NS_PER_MS
                           ? INT64_MAX
                           : clock_now(CLOCK_MONOTONIC) + (int64_t)timeout_ms * NS_PER_MS;

    npyfs_provider *source = NULL;
    int rc = source_open(arguments.operands[0], &source);
    if (rc == 0)
        rc = await_change(source, arguments.operands[1], deadline);
    int status = conclude(rc);
    npyfs_provider_release(source);
    return status;
}
