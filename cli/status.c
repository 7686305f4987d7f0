// Signals, and how the process ends.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "terminal.h"
#include "treadle/device.h"

static _Atomic(td_context *) context_to_cancel;
static _Atomic bool signalled, terminated;
static _Atomic int64_t first_signal_milliseconds;

void *or_exit(void *memory) {
    if (memory) return memory;
    progress_hide();
    fputs("treadle: out of memory\n", stderr);
    exit(EXIT_FAILED);
}

// One request often arrives as several signals, from a terminal and from a parent, so those close together
// count once.
static void on_stop_signal(int number) {
    int64_t now = (int64_t)(seconds_now() * 1000);
    if (number != SIGINT) terminated = true;
    if (!atomic_exchange(&signalled, true)) {
        first_signal_milliseconds = now;
        td_cancel(context_to_cancel);
    } else if (number == SIGINT && now - first_signal_milliseconds > 1000) {
        _exit(EXIT_INTERRUPTED);
    }
}

static void leave_at_once(int number) {
    (void)number;
    _exit(EXIT_INTERRUPTED);
}

void leave_at_stop_signals(void) {
    signal(SIGINT, leave_at_once);
    signal(SIGTERM, leave_at_once);
}

// Under nohup, SIGHUP stays ignored.
void catch_stop_signals(td_context *c) {
    context_to_cancel = c;
    struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART}, hangup;
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

bool stop_requested(void) {
    return signalled || output_error() != 0;
}

bool dismiss_interrupt(void) {
    bool had_come = atomic_exchange(&signalled, false);
    if (!terminated) return had_come;
    signalled = true;
    return false;
}

void tell_device_notices(td_context *c) {
    for (const char *notice; (notice = td_device_notice(c));)
        note("%s: %s", td_context_device(c), notice);
}

int finish(td_context *c) {
    context_to_cancel = NULL;
    progress_end();
    tell_device_notices(c);
    td_status error = td_error(c);
    bool failed = error != TD_OK && error != TD_CANCELLED;
    if (failed) note("treadle: %s", td_error_message(c));
    char *profile = td_profile_report(c);
    if (profile) fputs(profile, stderr);
    td_free(profile);
    td_context_destroy(c);
    return failed ? EXIT_FAILED : error == TD_CANCELLED || signalled ? EXIT_INTERRUPTED : EXIT_DONE;
}

// A closed pipe and a limit on file size become errors of the write, so that work can be saved or cleaned up.
// A standard stream that starts closed is filled, or the first file opened would receive what is printed.
void prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) exit(EXIT_FAILED);
}

// A reader that has left ends the process as it would any filter: silently, by SIGPIPE.
int exit_status(int status) {
    int error = output_error();
    if (!error || status == EXIT_FAILED) return status;
    if (signalled) return EXIT_INTERRUPTED;
    if (error == EPIPE) {
        signal(SIGPIPE, SIG_DFL);
        raise(SIGPIPE);
    }
    note("treadle: standard output: cannot write: %s", strerror(error));
    return EXIT_FAILED;
}
