// Everything that changes the disk. An output appears whole or not at all: it is written to a temporary
// beside its target, synced and renamed, and then the folder is synced.
// A call that takes `f` does nothing once `f` has failed, except release, and its error is "PATH: cause".
#pragma once

#include "base/memory.h"

// The one replaceable point. `hook` is asked before each creation, write, sync, rename and removal of the
// whole process, and returns 0 to allow it or an errno value to fail it with. NULL removes the hook.
void output_set_hook(int (*hook)(void *user), void *user);

typedef struct output output;

// Begins a file that will replace `path`, and will keep its permissions. A link is replaced, not followed.
output *output_begin(failure *f, const char *path);

// The same, but an error while another output to `path` is under way, in any process.
output *output_begin_alone(failure *f, const char *path);

// Begins a file in `folder` that has no name, so that it vanishes with its last reader, or the process.
output *output_begin_scratch(failure *f, const char *folder);

// Opens a log, which is not atomic: it is created or cut to at most `keep` bytes, and then grows in place.
output *output_begin_log(failure *f, const char *path, int64_t keep);

// Small writes are gathered until output_flush. output_print formats numbers as the C locale does.
bool output_write(failure *f, output *out, const void *bytes, size_t count);
bool output_print(failure *f, output *out, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool output_flush(failure *f, output *out);
bool output_sync(failure *f, output *out); // flushes, and waits until the disk has it

int64_t output_size(const output *out);
const char *output_path(const output *out);

// Whether the file that it will replace is known to hold the same bytes as have been written.
bool output_changes_nothing(failure *f, output *out);

// Puts the file in place, or discards it if `f` has failed. Either way it releases `out`, which may be NULL.
bool output_end(failure *f, output *out);

// Several outputs, of which none is put in place until all are whole and synced. They are then renamed in
// the order they were added, so add last the file that marks the set as complete. The zero value is empty.
typedef LIST(output *) staging;

output *staging_add(failure *f, staging *s, const char *path); // the staging owns it
bool staging_end(failure *f, staging *s);                      // output_end for all of them

// An output of one write.
bool file_write(failure *f, const char *path, const void *bytes, size_t count);

// Removes a file, or an empty folder. A missing one is fine.
bool file_remove(failure *f, const char *path);

// Makes a folder and those above it. One that exists is fine.
bool folder_make(failure *f, const char *folder);

// Whether a name in a folder is that of a temporary, which does not count as the folder's content.
bool name_is_temporary(const char *name);

// Removes the temporaries that killed processes left in `folder`, and spares those still being written.
// output_begin does the same for the temporaries of its own target.
void folder_remove_temporaries(const char *folder);
