// Bringing one file from the hub into the cache. It becomes a blob only when it is whole, and until then a
// later try or a later run carries on from what has come.
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub.h"

enum { MOST_FRUITLESS_TRIES = 3, PAUSE_MICROSECONDS = 200000, LEAST_SHOWN_BYTES = 1 << 20 };

typedef struct download {
    td_context *c;
    hub_client *client;
    const char *file;
    path_text label, address, partial; // the label is for messages
    int descriptor;
    int64_t size, stored; // bytes in the whole file, and in the partial one
    bool body_begun;      // in this try
    int64_t received;     // in this run
    double started;
} download;

static path_text address_of(const download *d, const repository *r) {
    return path_format("%s/%s/%s/resolve/%s/%s", client_endpoint(d->client), r->owner, r->name,
                       r->commit[0] ? r->commit : r->revision, d->file);
}

static void fail_as_answered(const download *d, const response *a) {
    const char *hub = client_endpoint(d->client), *label = d->label.text;
    if (a->failure[0])
        td_fail(d->c, TD_ERROR_FILE, "%s: cannot get it from %s: %s%s", label, hub, a->failure,
                d->stored ? "; run the command again to resume" : "");
    else if (strcmp(a->error_code, "RevisionNotFound") == 0)
        td_fail(d->c, TD_ERROR_FILE, "%s: %s has no such revision", label, hub);
    else if (a->status == 401 || a->status == 403 || strcmp(a->error_code, "RepoNotFound") == 0)
        td_fail(d->c, TD_ERROR_FILE,
                "%s: %s has no such model, or it is private or gated (status %ld); check the name, and %s",
                label, hub, a->status, client_has_token(d->client) ? "your token's access" : "set HF_TOKEN");
    else
        td_fail(d->c, TD_ERROR_FILE, "%s: %s answered with status %ld; try again later", label, hub,
                a->status);
}

static void start_again(download *d) {
    if (ftruncate(d->descriptor, 0) != 0) fail_to_write(d->c, d->partial.text);
    d->stored = 0;
}

// What has come cannot be trusted either.
static bool fail_by_size(download *d, const char *how, int64_t bytes) {
    td_fail(d->c, TD_ERROR_FORMAT, "%s: its size should be %" PRId64 " bytes, but %s%" PRId64, d->label.text,
            d->size, how, bytes);
    start_again(d);
    return false;
}

static void show_progress(const download *d) {
    if (d->size < LEAST_SHOWN_BYTES) return;
    double rate = (double)d->received / fmax(seconds_now() - d->started, 1e-3);
    progress_show((double)d->stored / (double)d->size, "downloading %s  %s of %s  %s/s", d->file,
                  human_bytes((double)d->stored).text, human_bytes((double)d->size).text,
                  human_bytes(rate).text);
}

static bool take_bytes(const response *a, const char *bytes, size_t size, void *user) {
    download *d = user;
    if (!d->body_begun) {
        if (a->file_size >= 0 && a->file_size != d->size)
            return fail_by_size(d, "the server offers ", a->file_size);
        if (a->first_byte != d->stored) start_again(d); // as when a server ignores the range
        if (a->first_byte != d->stored) return false;
        d->body_begun = true;
    }
    if ((int64_t)size > d->size - d->stored) return fail_by_size(d, "the server sent more than ", d->size);
    for (ssize_t written; size > 0 && !td_error(d->c); bytes += written, size -= (size_t)written) {
        written = write(d->descriptor, bytes, size);
        if (written < 0) break;
        d->stored += written;
        d->received += written;
    }
    if (size > 0) fail_to_write(d->c, d->partial.text);
    show_progress(d);
    return !td_error(d->c);
}

static bool is_busy(const response *a) {
    return a->status == 429 || a->status >= 500;
}

// Tries again for as long as the tries get further.
static void receive(download *d) {
    int64_t furthest = d->stored;
    for (int fruitless = 0; d->stored < d->size && !td_error(d->c);) {
        usleep((useconds_t)fruitless * PAUSE_MICROSECONDS);
        d->body_begun = false;
        int64_t offset = d->stored;
        response a = client_get(d->client, d->address.text, offset, take_bytes, d);
        if (d->stored == d->size || td_error(d->c)) break;
        if (a.status == 416) start_again(d);
        fruitless = d->stored > furthest ? 0 : fruitless + 1;
        furthest = d->stored > furthest ? d->stored : furthest;
        bool partial = a.status == 206 && offset > 0; // a server may send less of a range than was asked
        if (!a.failure[0] && (a.status == 200 || a.status == 206) && !(partial && fruitless == 0))
            fail_by_size(d, "the server sent ", d->stored);
        else if (fruitless == MOST_FRUITLESS_TRIES ||
                 !(partial || a.failure[0] || a.status == 416 || is_busy(&a)))
            fail_as_answered(d, &a);
    }
}

static int64_t size_of_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : -1;
}

static void make_blob(download *d, const char *blob) {
    d->partial = path_format("%s.incomplete", blob);
    d->descriptor = cache_open(d->c, d->partial.text, O_APPEND);
    if (d->descriptor < 0) return;
    d->stored = size_of_file(d->partial.text);
    d->started = seconds_now();
    if (d->stored > d->size) start_again(d);
    receive(d);
    progress_end();
    int64_t on_disk = size_of_file(d->partial.text); // where locks do nothing, another process may add to it
    if (!td_error(d->c) && on_disk != d->size) fail_by_size(d, "the download has ", on_disk);
    if (!td_error(d->c) && (fsync(d->descriptor) != 0 || rename(d->partial.text, blob) != 0))
        fail_to_write(d->c, blob);
    if (td_error(d->c) && d->stored == 0) unlink(d->partial.text);
    close(d->descriptor);
}

static response describe(const download *d, const repository *r) {
    response a = client_head(d->client, address_of(d, r).text);
    for (int tries = 1; tries < MOST_FRUITLESS_TRIES && is_busy(&a); tries++) {
        usleep((useconds_t)tries * PAUSE_MICROSECONDS);
        a = client_head(d->client, address_of(d, r).text);
    }
    return a;
}

// The commit and the hash become parts of paths.
static bool check_description(const download *d, const repository *r, const response *a) {
    const char *fault = !r->commit[0] && !is_commit(a->commit)                             ? "commit"
                        : !is_plain_name(a->hash, strlen(a->hash)) || strchr(a->hash, '.') ? "hash"
                        : a->file_size < 0                                                 ? "size"
                                                                                           : NULL;
    if (fault)
        td_fail(d->c, TD_ERROR_FORMAT, "%s: %s gave no usable %s for it; is that a Hugging Face hub?",
                d->label.text, client_endpoint(d->client), fault);
    return !fault;
}

bool hub_download(td_context *c, hub_client *client, repository *r, const char *file) {
    download d = {c, client, file,
                  r->commit[0] ? path_format("%s/%s/%s", r->owner, r->name, file)
                               : path_format("%s/%s (no such folder here)", r->owner, r->name)};
    response a = describe(&d, r);
    if (a.status == 404 && !a.failure[0] && (!a.error_code[0] || !strcmp(a.error_code, "EntryNotFound"))) {
        if (r->commit[0]) cache_note_absent(c, r, file);
        return false;
    }
    if (a.failure[0] || a.status != 200) fail_as_answered(&d, &a);
    if (td_error(c) || !check_description(&d, r, &a)) return false;
    if (!r->commit[0]) memcpy(r->commit, a.commit, sizeof r->commit);
    d.address = address_of(&d, r);
    d.size = a.file_size;

    int lock = cache_lock(c, r, a.hash);
    if (lock < 0) return false;
    path_text blob = cache_blob(r, a.hash);
    if (size_of_file(blob.text) != d.size) make_blob(&d, blob.text);
    cache_link(c, r, file, a.hash);
    close(lock);
    return !td_error(c);
}
