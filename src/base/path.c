// Paths and folders.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"

path_kind path_kind_of(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) return errno == ENOENT || errno == ENOTDIR ? PATH_MISSING : PATH_FILE;
    return S_ISREG(status.st_mode) ? PATH_FILE : S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_STREAM;
}

bool check_not_dangling(failure *f, const char *path) {
    char link[PATH_MAX] = "", target[PATH_MAX] = "";
    memcpy(link, path, strnlen(path, sizeof link - 1));
    for (size_t length = strlen(link); length > 1 && link[length - 1] == '/';)
        link[--length] = '\0';
    if (path_kind_of(link) != PATH_MISSING || readlink(link, target, sizeof target - 1) < 0)
        return !failed(f);
    return fail(f, TD_ERROR_FILE,
                "%s: it is a link to %s, which does not exist; make that folder, or choose another", link,
                target);
}

bool path_is_link(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

char *path_join(failure *f, const char *folder, const char *name) {
    if (failed(f)) return NULL;
    return allocate_text(f, "%s%s%s", folder, !*folder || path_ends_with(folder, "/") ? "" : "/", name);
}

// The length of what comes before a path's last name, without the slashes between. The root keeps its own.
static size_t parent_length(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    while (length > 0 && path[length - 1] != '/')
        length--;
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length;
}

char *path_parent(failure *f, const char *path) {
    if (failed(f)) return NULL;
    size_t length = parent_length(path);
    return length ? allocate_text(f, "%.*s", (int)length, path) : allocate_text(f, ".");
}

char *path_nearest_existing(failure *f, const char *path) {
    char *nearest = allocate_text(f, "%s", path);
    while (nearest && path_kind_of(nearest) == PATH_MISSING && strcmp(nearest, ".") != 0) {
        check_not_dangling(f, nearest);
        char *parent = path_parent(f, nearest);
        td_free(nearest);
        nearest = parent;
    }
    return nearest;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && strcmp(path + length - tail, ending) == 0;
}

// Cuts the last name from an absolute path. Returns false at the root.
static bool climb(char *path) {
    if (!path[1]) return false;
    path[parent_length(path)] = '\0';
    return true;
}

// Where the first `length` bytes of `path` lead, or would once their missing folders were made: absolute,
// and with no links or dots. realpath alone gives up at the first missing name.
static bool resolve(const char *path, size_t length, char resolved[PATH_MAX]) {
    if (!realpath(path[0] == '/' ? "/" : ".", resolved)) return false;
    for (size_t at = 0, size; at < length; at += size + 1) {
        const char *name = path + at;
        size = strcspn(name, "/");
        if (size <= 2 && strspn(name, ".") == size) {
            if (size == 2) climb(resolved);
            continue;
        }
        char longer[PATH_MAX];
        size_t end = resolved[1] ? strlen(resolved) : 0;
        if (end + size + 2 > PATH_MAX) return false;
        memcpy(longer, resolved, end);
        longer[end] = '/';
        *(char *)mempcpy(longer + end + 1, name, size) = '\0';
        if (!path_is_link(longer) || !realpath(longer, resolved)) memcpy(resolved, longer, end + size + 2);
    }
    return true;
}

char *path_absolute(failure *f, const char *path) {
    char resolved[PATH_MAX];
    bool is_folder = path_kind_of(path) == PATH_FOLDER;
    size_t length = is_folder ? strlen(path) : parent_length(path);
    if (!resolve(path, length, resolved)) return allocate_text(f, "%s", path);
    return is_folder ? allocate_text(f, "%s", resolved) : path_join(f, resolved, path_name(path));
}

// Identity rather than spelling decides, which also sees through hard links and bind mounts.
static bool lies_in(const struct stat *outer, const char *path, size_t length) {
    char resolved[PATH_MAX];
    if (!resolve(path, length, resolved)) return false;
    do {
        struct stat status;
        if (stat(resolved, &status) == 0 && status.st_dev == outer->st_dev && status.st_ino == outer->st_ino)
            return true;
    } while (climb(resolved));
    return false;
}

bool path_holds(const char *outer, const char *inner) {
    char resolved[PATH_MAX];
    struct stat holder;
    if (!resolve(outer, strlen(outer), resolved) || stat(resolved, &holder) != 0) return false;
    if (lies_in(&holder, inner, strlen(inner))) return true;
    return path_is_link(inner) && lies_in(&holder, inner, parent_length(inner));
}

static int in_byte_order(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

names folder_list(failure *f, const char *folder) {
    names list = {0};
    if (failed(f)) return list;
    DIR *stream = opendir(folder);
    if (!stream) {
        fail_on_file(f, folder, "list the folder", errno);
        return list;
    }
    while (!failed(f)) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry && errno) fail_on_file(f, folder, "list the folder", errno);
        if (!entry) break;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        char *name = allocate_text(f, "%s", entry->d_name);
        if (name && !LIST_PUSH(f, list, name)) td_free(name);
    }
    closedir(stream);
    if (failed(f)) names_free(&list);
    if (list.count) qsort(list.items, list.count, sizeof *list.items, in_byte_order);
    return list;
}

void names_free(names *list) {
    for (size_t i = 0; i < list->count; i++)
        td_free(list->items[i]);
    td_free(list->items);
    *list = (names){0};
}

int64_t folder_free_space(const char *path) {
    char resolved[PATH_MAX];
    if (!resolve(path, strlen(path), resolved)) return INT64_MAX;
    struct statvfs disk;
    while (statvfs(resolved, &disk) != 0)
        if (!climb(resolved)) return INT64_MAX;
    int64_t bytes; // some network and user-space file systems report no blocks at all
    return disk.f_blocks == 0 || __builtin_mul_overflow(disk.f_bavail, disk.f_frsize, &bytes) ? INT64_MAX
                                                                                              : bytes;
}

// A file system that has no locks must not stop all work on it, so only a rival's lock is an error.
folder_lock folder_lock_take(failure *f, const char *folder) {
    if (failed(f)) return (folder_lock){0};
    folder_lock lock = {.descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    lock.held = lock.descriptor >= 0 || fail_on_file(f, folder, "open the folder", errno);
    if (lock.held && flock(lock.descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        fail(f, TD_ERROR_FILE, "%s: in use by another run; wait for it to end, or choose another folder",
             folder);
        folder_unlock(&lock);
    }
    return lock;
}

void folder_unlock(folder_lock *lock) {
    if (lock->held) close(lock->descriptor);
    *lock = (folder_lock){0};
}

bool path_exists_in(failure *f, const char *folder, const char *name) {
    char *path = path_join(f, folder, name);
    bool there = path && path_kind_of(path) != PATH_MISSING;
    td_free(path);
    return there;
}
