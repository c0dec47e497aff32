#include "cli/progress.h"

#include "base/clock.h"
#include "base/util.h"
#include "cli/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define FIRST_DRAW_NS (300 * NS_PER_MS)
#define REDRAW_NS (100 * NS_PER_MS)
#define BAR_WIDTH 20

static struct {
    const char *label; /* NULL while there is nothing to show, or nowhere */
    uint64_t total;
    uint64_t done;
    int64_t start_ns;
    int64_t next_draw_ns;
    bool showing;
} progress;

static volatile sig_atomic_t caught_signal;

bool progress_is_wanted(void)
{
    /* A job in the background would scribble over its shell's prompt. */
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return terminal_is_capable(STDERR_FILENO) && (foreground < 0 || foreground == getpgrp());
}

void progress_start(const char *label, uint64_t total)
{
    progress_hide();
    progress.label = progress_is_wanted() ? label : NULL;
    progress.total = total;
    progress.done = 0;
    progress.start_ns = clock_now(CLOCK_MONOTONIC);
    progress.next_draw_ns = progress.start_ns + FIRST_DRAW_NS;
}

static void draw(int64_t now_ns)
{
    double rate = (double)progress.done * (double)NS_PER_S / (double)(now_ns - progress.start_ns);
    struct text line = {0};
    text_add_format(&line, "%s ", progress.label);
    if (progress.total > 0) {
        double share = (double)min_u64(progress.done, progress.total) / (double)progress.total;
        text_add_format(&line, "%3d%% [%-*.*s] ", (int)(share * 100), BAR_WIDTH,
                        (int)(share * BAR_WIDTH), "####################");
    }
    text_add_string(&line, size_describe(progress.done).text);
    if (progress.total > 0)
        text_add_format(&line, " of %s", size_describe(progress.total).text);
    text_add_format(&line, ", %s/s", size_describe((uint64_t)rate).text);

    /* A line that wrapped could not be wiped. */
    text_truncate(&line, terminal_columns(STDERR_FILENO) - 1);
    if (!line.failed)
        fprintf(stderr, "\r%s\033[K", line.data);
    text_deinit(&line);
    progress.showing = true;
}

int progress_add(uint64_t bytes)
{
    if (caught_signal)
        return error_set(EINTR, "interrupted");
    if (!progress.label)
        return 0;
    progress.done += bytes;
    int64_t now_ns = clock_now(CLOCK_MONOTONIC);
    if (now_ns >= progress.next_draw_ns) {
        progress.next_draw_ns = now_ns + REDRAW_NS;
        draw(now_ns);
    }
    return 0;
}

void progress_hide(void)
{
    if (!progress.showing)
        return;
    fputs("\r\033[K", stderr);
    progress.showing = false;
}

static void catch_signal(int number)
{
    caught_signal = number;
}

void progress_catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction catching = {.sa_handler = catch_signal, .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        /* nohup(1) means what it says. */
        struct sigaction old;
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &catching, NULL);
    }
}

void progress_deliver_signal(void)
{
    progress_hide();
    if (caught_signal)
        raise(caught_signal);
}
