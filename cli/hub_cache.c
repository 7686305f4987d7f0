// The cache that huggingface_hub keeps, and that we share with it:
//
//     models--OWNER--NAME/blobs/HASH               a file's bytes; HASH.incomplete while they arrive
//                        /snapshots/COMMIT/FILE    a link to its blob
//                        /.no_exist/COMMIT/FILE    says that the hub has no such file
//                        /refs/REVISION            holds the commit
//     .locks/models--OWNER--NAME/HASH.lock
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub.h"

bool is_plain_name(const char *text, size_t length) {
    return length > 0 && length <= MAX_NAME && text[0] != '.' &&
           strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.+") >= length;
}

bool is_commit(const char *text) {
    return strlen(text) == COMMIT_DIGITS && strspn(text, "0123456789abcdef") == COMMIT_DIGITS;
}

// As in huggingface_hub, a leading ~ is the home folder even where no shell has seen it.
static path_text from_home(const char *path) {
    const char *home = environment("HOME");
    return starts_with(path, "~/") ? path_format("%s%s", home ? home : ".", path + 1)
                                   : path_format("%s", path);
}

static path_text hub_home(void) {
    const char *home = environment("HF_HOME"), *caches = environment("XDG_CACHE_HOME");
    return from_home(home ? home : path_format("%s/huggingface", caches ? caches : "~/.cache").text);
}

path_text token_file(void) {
    const char *given = environment("HF_TOKEN_PATH");
    return given ? from_home(given) : path_format("%s/token", hub_home().text);
}

// `within` is "" or ".locks/".
static path_text folder_of(const repository *r, const char *within) {
    const char *given = environment("HF_HUB_CACHE");
    if (!given) given = environment("HUGGINGFACE_HUB_CACHE");
    path_text cache = given ? from_home(given) : path_format("%s/hub", hub_home().text);
    return path_format("%s/%smodels--%s--%s", cache.text, within, r->owner, r->name);
}

path_text cache_snapshot(const repository *r) {
    return path_format("%s/snapshots/%s", folder_of(r, "").text, r->commit);
}

path_text cache_file(const repository *r, const char *file) {
    return path_format("%s/%s", cache_snapshot(r).text, file);
}

path_text cache_blob(const repository *r, const char *hash) {
    return path_format("%s/blobs/%s", folder_of(r, "").text, hash);
}

static path_text absence_mark(const repository *r, const char *file) {
    return path_format("%s/.no_exist/%s/%s", folder_of(r, "").text, r->commit, file);
}

static path_text reference(const repository *r) {
    return path_format("%s/refs/%s", folder_of(r, "").text, r->revision);
}

void fail_to_write(td_context *c, const char *path) {
    td_fail(c, TD_ERROR_FILE, "%s: cannot write: %s; HF_HOME says where the cache goes", path,
            strerror(errno));
}

// A failure shows when the file is made.
static void make_folders_above(const char *path) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(path_format("%.*s", (int)(slash - path), path).text, 0777);
}

int cache_open(td_context *c, const char *path, int flags) {
    if (td_error(c)) return -1;
    make_folders_above(path);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0666);
    if (descriptor < 0) fail_to_write(c, path);
    return descriptor;
}

void cache_read_commit(repository *r) {
    char text[COMMIT_DIGITS + 2] = "";
    FILE *file = fopen(reference(r).text, "re");
    if (file && fgets(text, sizeof text, file)) text[strcspn(text, "\r\n")] = 0;
    if (file) fclose(file);
    const char *commit = is_commit(r->revision) ? r->revision : text;
    if (is_commit(commit)) memcpy(r->commit, commit, sizeof r->commit);
}

// Every commit has the same length, so one write replaces another whole.
void cache_write_commit(td_context *c, const repository *r) {
    if (is_commit(r->revision)) return;
    path_text path = reference(r);
    int descriptor = cache_open(c, path.text, 0);
    if (descriptor < 0) return;
    if (write(descriptor, r->commit, COMMIT_DIGITS) != COMMIT_DIGITS || ftruncate(descriptor, COMMIT_DIGITS))
        fail_to_write(c, path.text);
    close(descriptor);
}

presence cache_presence(const repository *r, const char *file) {
    if (!r->commit[0]) return PRESENCE_UNKNOWN;
    if (access(cache_file(r, file).text, F_OK) == 0) return PRESENT;
    return access(absence_mark(r, file).text, F_OK) == 0 ? ABSENT : PRESENCE_UNKNOWN;
}

void cache_note_absent(td_context *c, const repository *r, const char *file) {
    int descriptor = cache_open(c, absence_mark(r, file).text, 0);
    if (descriptor >= 0) close(descriptor);
}

// The link is relative, so that the cache can be moved.
void cache_link(td_context *c, const repository *r, const char *file, const char *hash) {
    if (td_error(c) || cache_presence(r, file) == PRESENT) return;
    path_text link = cache_file(r, file), target = path_format("../../blobs/%s", hash);
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
        target = path_format("../%s", target.text);
    make_folders_above(link.text);
    unlink(link.text); // one whose blob has gone
    if (symlink(target.text, link.text) != 0) fail_to_write(c, link.text);
}

int cache_lock(td_context *c, const repository *r, const char *hash) {
    path_text path = path_format("%s/%s.lock", folder_of(r, ".locks/").text, hash);
    int descriptor = cache_open(c, path.text, 0);
    if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
    if (errno == EWOULDBLOCK) note("Waiting for another download of %s/%s.", r->owner, r->name);
    if (flock(descriptor, LOCK_EX) == 0) return descriptor;
    td_fail(c, TD_ERROR_FILE, "%s: cannot lock: %s; HF_HOME says where the cache goes", path.text,
            strerror(errno));
    close(descriptor);
    return -1;
}
