// Paths, folders and reading files. Writing them is in output.h.
// A call that takes `f` does nothing once `f` has failed, and its error is "PATH: cause". Returned text
// is yours to td_free.
#pragma once

#include "base/memory.h"
#include "base/output.h"

// Fails with "PATH: cannot ACTION: " and the system's words for the errno value `error`. Returns false.
bool fail_on_file(failure *f, const char *path, const char *action, int error);

// What a path leads to, through links. A stream is a pipe, a terminal or a device. A path that cannot be
// examined, for want of permission say, counts as a file, so that opening it reports the cause.
typedef enum path_kind { PATH_MISSING, PATH_FILE, PATH_FOLDER, PATH_STREAM } path_kind;

path_kind path_kind_of(const char *path);
bool path_is_link(const char *path);

// Fails if `path` is a link to something that is missing, as on a disk that is not mounted.
bool check_not_dangling(failure *f, const char *path);

char *path_join(failure *f, const char *folder, const char *name);
char *path_parent(failure *f, const char *path);           // "." for a bare name
char *path_nearest_existing(failure *f, const char *path); // itself, or the first above it that exists
char *path_absolute(failure *f, const char *path);         // a file's own name stays, even if it is a link
const char *path_name(const char *path);                   // the part after the last slash
bool path_ends_with(const char *path, const char *ending);
bool path_exists_in(failure *f, const char *folder, const char *name);

// Whether `outer` is `inner` or a folder above it, once links are followed. Either may be missing, and a
// missing `outer` holds nothing.
bool path_holds(const char *outer, const char *inner);

// The names in a folder, hidden ones too but not "." and "..", in byte order. Release them with names_free,
// after a failure too.
typedef LIST(char *) names;

names folder_list(failure *f, const char *folder);
void names_free(names *list);

// Bytes that can still be written on the disk that holds `path`, or would hold it; INT64_MAX if unknown.
int64_t folder_free_space(const char *path);

// Keeps other holders, in this process too, out of a folder until folder_unlock or the process's end. It
// leaves no file. A folder that is locked already is an error at once. The zero value holds nothing.
typedef struct folder_lock {
    bool held;
    int descriptor;
} folder_lock;

folder_lock folder_lock_take(failure *f, const char *folder);
void folder_unlock(folder_lock *lock);

// A file or stream that is open for reading.
typedef struct input {
    int descriptor;
    int64_t size;    // when it was opened; -1 for a stream
    char ahead[256]; // what input_peek has read, and input_read_next has not
    size_t ahead_count;
    char path[];
} input;

input *input_open(failure *f, const char *path);
void input_close(input *in); // accepts NULL

// Gives its descriptor back. From then on it serves only input_read_at, which opens it anew each time.
void input_put_aside(input *in);

// Exactly `bytes` from `offset`. A file that ends sooner is an error that says it was cut short.
bool input_read_at(failure *f, const input *in, int64_t offset, void *buffer, size_t bytes);

// The next `bytes` of a file or stream. Returns how many came: fewer only at the end or on failure.
size_t input_read_next(failure *f, input *in, void *buffer, size_t bytes);

// Fills `ahead` with the next bytes, which stay to be read.
void input_peek(failure *f, input *in);

// All of a file or stream, with a zero byte after it. More than `limit` bytes is an error. `size` may be
// NULL.
char *file_read(failure *f, const char *path, size_t limit, size_t *size);

// What has been written to a scratch output, for input_read_at. It outlives the output.
input *output_read_back(failure *f, output *out);
