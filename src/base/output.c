// Atomic outputs, logs and scratch files.
//
// The temporary of NAME is .NAME.N.treadle-partial, for the lowest free N. Its writer holds a lock on it,
// which ends with the process, so a temporary that can be locked has been abandoned.
#include "base/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"

#define TEMPORARY_ENDING ".treadle-partial"

enum {
    BUFFER_BYTES = 64 << 10,
    MAX_TEMPORARIES = 1000, // of one target at a time
    KEPT_NAME_BYTES = 200,  // of the target's name, so that the temporary's stays within NAME_MAX
};

struct output {
    int descriptor;
    char *path, *folder;
    char *temporary; // NULL for a log or a scratch file, and once renamed
    bool scratch;
    bool alone;  // it gives way to another writer of the same target
    bool synced; // since the last write
    int64_t size;
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static int (*hook_function)(void *user);
static void *hook_user;

void output_set_hook(int (*hook)(void *user), void *user) {
    hook_function = hook;
    hook_user = user;
}

// Whether the next change to the disk may be tried. If not, errno says why.
static bool allowed(void) {
    errno = hook_function ? hook_function(hook_user) : 0;
    return errno == 0;
}

bool name_is_temporary(const char *name) {
    return name[0] == '.' && path_ends_with(name, TEMPORARY_ENDING);
}

// Takes a temporary's lock, unless a writer has it or the name has come to mean another file.
static bool lock_temporary(int descriptor, int folder, const char *path) {
    struct stat opened, named;
    return (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
           fstat(descriptor, &opened) == 0 && fstatat(folder, path, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           opened.st_ino == named.st_ino;
}

// Returns whether a writer has it.
static bool remove_unless_in_use(int folder, const char *path) {
    int descriptor = openat(folder, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0) return false;
    bool abandoned = lock_temporary(descriptor, folder, path);
    if (abandoned) unlinkat(folder, path, 0);
    close(descriptor);
    return !abandoned;
}

void folder_remove_temporaries(const char *folder) {
    DIR *stream = opendir(folder);
    if (!stream) return;
    for (const struct dirent *entry; (entry = readdir(stream));)
        if (name_is_temporary(entry->d_name)) remove_unless_in_use(dirfd(stream), entry->d_name);
    closedir(stream);
}

static output *output_new(failure *f, const char *path) {
    output *out = allocate(f, sizeof *out);
    if (!out) return NULL;
    memset(out, 0, offsetof(output, buffer));
    out->descriptor = -1;
    out->path = allocate_text(f, "%s", path);
    out->folder = path_parent(f, path);
    return out;
}

// The temporary goes while its lock is still held.
static void output_release(output *out) {
    if (!out) return;
    if (out->temporary) unlink(out->temporary);
    if (out->descriptor >= 0) close(out->descriptor);
    td_free(out->temporary);
    td_free(out->folder);
    td_free(out->path);
    td_free(out);
}

static output *unless_failed(failure *f, output *out) {
    if (!failed(f)) return out;
    output_release(out);
    return NULL;
}

static void create_temporary(failure *f, output *out, const char *folder, const char *name, mode_t mode) {
    size_t kept = strnlen(name, KEPT_NAME_BYTES);
    while (kept > 0 && (name[kept] & 0xC0) == 0x80) // some file systems take only whole UTF-8 characters
        kept--;
    for (int number = 0; number < MAX_TEMPORARIES; number++) {
        char *path = allocate_text(f, "%s/.%.*s.%d" TEMPORARY_ENDING, folder, (int)kept, name, number);
        if (!path) return;
        remove_unless_in_use(AT_FDCWD, path);
        int descriptor = allowed() ? open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode) : -1;
        if (descriptor >= 0 && lock_temporary(descriptor, AT_FDCWD, path)) {
            out->descriptor = descriptor;
            out->temporary = path;
            return;
        }
        if (descriptor >= 0)
            close(descriptor);
        else if (errno != EEXIST)
            fail_on_file(f, out->path, "write", errno);
        if (out->alone && (descriptor >= 0 || remove_unless_in_use(AT_FDCWD, path)))
            fail(f, TD_ERROR_FILE, "%s: in use by another run; wait for it to end, or choose another name",
                 out->path);
        td_free(path);
    }
    fail_on_file(f, out->path, "make a temporary file", EEXIST);
}

static output *begin_replacement(failure *f, const char *path, bool alone) {
    if (failed(f)) return NULL;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && (errno == ENAMETOOLONG || !*path)) fail_on_file(f, path, "write", errno);
    if (exists ? S_ISDIR(old.st_mode) : !*path_name(path)) fail_on_file(f, path, "write", EISDIR);
    if (exists && !S_ISREG(old.st_mode))
        fail(f, TD_ERROR_FILE, "%s: cannot write: it is a pipe or a device; name an ordinary file", path);

    output *out = output_new(f, path);
    if (out) out->alone = alone;
    if (out && !failed(f)) create_temporary(f, out, out->folder, path_name(path), exists ? 0600 : 0666);
    if (out && !failed(f) && exists) fchmod(out->descriptor, old.st_mode & 0777); // some disks have no modes
    return unless_failed(f, out);
}

output *output_begin(failure *f, const char *path) {
    return begin_replacement(f, path, false);
}

output *output_begin_alone(failure *f, const char *path) {
    return begin_replacement(f, path, true);
}

output *output_begin_scratch(failure *f, const char *folder) {
    output *out = output_new(f, folder);
    if (out && !failed(f)) create_temporary(f, out, folder, "scratch", 0600);
    if (out && out->temporary) {
        unlink(out->temporary);
        td_free(out->temporary);
        out->temporary = NULL;
        out->scratch = true;
    }
    return unless_failed(f, out);
}

// A log that starts afresh is a new file, so that nothing is written through a link.
output *output_begin_log(failure *f, const char *path, int64_t keep) {
    output *out = output_new(f, path);
    if (!out || failed(f) || (keep <= 0 && !file_remove(f, path))) return unless_failed(f, out);
    struct stat status;
    out->descriptor = allowed() ? open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666) : -1;
    bool opened = out->descriptor >= 0 && fstat(out->descriptor, &status) == 0;
    if (opened) out->size = clamped(keep, 0, status.st_size);
    if (!opened || ftruncate(out->descriptor, out->size) != 0) fail_on_file(f, path, "write", errno);
    return unless_failed(f, out);
}

static bool write_through(failure *f, output *out, const char *bytes, size_t count) {
    for (size_t done = 0; done < count && !failed(f);) {
        ssize_t written = allowed() ? write(out->descriptor, bytes + done, count - done) : -1;
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            fail_on_file(f, out->path, "write", written == 0 ? ENOSPC : errno);
    }
    return !failed(f);
}

bool output_flush(failure *f, output *out) {
    if (failed(f)) return false;
    size_t count = out->buffered;
    out->buffered = 0;
    return write_through(f, out, out->buffer, count);
}

bool output_write(failure *f, output *out, const void *bytes, size_t count) {
    if (failed(f) || (count > BUFFER_BYTES - out->buffered && !output_flush(f, out))) return false;
    out->size += (int64_t)count;
    out->synced = false;
    if (count > BUFFER_BYTES) return write_through(f, out, bytes, count);
    if (count) memcpy(out->buffer + out->buffered, bytes, count);
    out->buffered += count;
    return true;
}

bool output_print(failure *f, output *out, const char *format, ...) {
    if (failed(f)) return false;
    char line[1024], *text = line;
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)text_format(line, sizeof line, format, arguments);
    va_end(arguments);
    if (length >= sizeof line && (text = allocate(f, length + 1))) {
        va_start(arguments, format);
        text_format(text, length + 1, format, arguments);
        va_end(arguments);
    }
    if (text) output_write(f, out, text, length);
    if (text != line) td_free(text);
    return !failed(f);
}

// EINVAL is how a file system says that it has nothing to sync with.
static bool sync_descriptor(failure *f, int descriptor, const char *path) {
    return (allowed() && fsync(descriptor) == 0) || errno == EINVAL || fail_on_file(f, path, "write", errno);
}

bool output_sync(failure *f, output *out) {
    return output_flush(f, out) &&
           (out->synced || (out->synced = sync_descriptor(f, out->descriptor, out->path)));
}

// A folder that may be written but not read cannot be synced, and is still a fine place for a file.
static bool sync_folder(failure *f, const char *folder) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return errno == EACCES || fail_on_file(f, folder, "write", errno);
    sync_descriptor(f, descriptor, folder);
    close(descriptor);
    return !failed(f);
}

int64_t output_size(const output *out) {
    return out ? out->size : 0;
}

const char *output_path(const output *out) {
    return out ? out->path : "";
}

bool output_changes_nothing(failure *f, output *out) {
    enum { HALF = BUFFER_BYTES / 2 };
    struct stat old;
    if (!output_flush(f, out) || stat(out->path, &old) != 0 || old.st_size != out->size) return false;
    int descriptor = open(out->path, O_RDONLY | O_CLOEXEC);
    bool same = descriptor >= 0;
    for (int64_t at = 0; same && at < out->size; at += HALF) {
        ssize_t size = smaller(HALF, out->size - at);
        same = pread(descriptor, out->buffer, HALF, at) == size &&
               pread(out->descriptor, out->buffer + HALF, HALF, at) == size &&
               memcmp(out->buffer, out->buffer + HALF, (size_t)size) == 0;
    }
    if (descriptor >= 0) close(descriptor);
    return same;
}

static bool put_in_place(failure *f, output *out) {
    if (out->temporary && !(allowed() && rename(out->temporary, out->path) == 0))
        return fail_on_file(f, out->path, "write", errno);
    td_free(out->temporary);
    out->temporary = NULL;
    return sync_folder(f, out->folder);
}

static bool end_together(failure *f, output **outputs, size_t count) {
    for (size_t i = 0; i < count && !failed(f); i++)
        if (!outputs[i]->scratch) output_sync(f, outputs[i]);
    for (size_t i = 0; i < count && !failed(f); i++)
        if (!outputs[i]->scratch) put_in_place(f, outputs[i]);
    for (size_t i = 0; i < count; i++)
        output_release(outputs[i]);
    return !failed(f);
}

bool output_end(failure *f, output *out) {
    return end_together(f, &out, out != NULL);
}

output *staging_add(failure *f, staging *s, const char *path) {
    output *out = output_begin(f, path);
    return out && LIST_PUSH(f, *s, out) ? out : unless_failed(f, out);
}

bool staging_end(failure *f, staging *s) {
    end_together(f, s->items, s->count);
    td_free(s->items);
    *s = (staging){0};
    return !failed(f);
}

bool file_write(failure *f, const char *path, const void *bytes, size_t count) {
    output *out = output_begin(f, path);
    if (out) output_write(f, out, bytes, count);
    return output_end(f, out);
}

bool file_remove(failure *f, const char *path) {
    if (failed(f)) return false;
    return (allowed() && remove(path) == 0) || errno == ENOENT || fail_on_file(f, path, "remove", errno);
}

bool folder_make(failure *f, const char *folder) {
    if (failed(f)) return false;
    path_kind kind = path_kind_of(folder);
    if (kind == PATH_FOLDER) return true;
    check_not_dangling(f, folder);
    char *parent = path_parent(f, folder);
    if (parent && kind == PATH_MISSING && path_kind_of(parent) == PATH_MISSING && strcmp(parent, folder) != 0)
        folder_make(f, parent);
    if (parent && !failed(f)) {
        int error = allowed() && mkdir(folder, 0777) == 0 ? 0 : errno;
        if (!error)
            sync_folder(f, parent);
        else if (path_kind_of(folder) != PATH_FOLDER)
            fail_on_file(f, folder, "make the folder", error);
    }
    td_free(parent);
    return !failed(f);
}

input *output_read_back(failure *f, output *out) {
    input *in = output_flush(f, out) ? allocate_zeroed(f, 1, sizeof *in + strlen(out->path) + 1) : NULL;
    if (!in) return NULL;
    memcpy(in->path, out->path, strlen(out->path) + 1);
    in->size = out->size;
    in->descriptor = fcntl(out->descriptor, F_DUPFD_CLOEXEC, 0);
    if (in->descriptor >= 0) return in;
    fail_on_file(f, out->path, "read", errno);
    input_close(in);
    return NULL;
}
