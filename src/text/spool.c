// The file is read, not mapped, so none of it stays resident.
#include "text/spool.h"

#include <string.h>

enum { MOST_HELD_BYTES = 4 << 20 };

output *scratch_near(failure *f, const char *folder) {
    char *existing = path_nearest_existing(f, folder);
    output *out = existing ? output_begin_scratch(f, existing) : NULL;
    td_free(existing);
    return out;
}

static void move_to_file(failure *f, spool *s) {
    s->writer = scratch_near(f, s->folder);
    output_write(f, s->writer, s->held.items, s->held.count);
    td_free(s->held.items);
    memset(&s->held, 0, sizeof s->held);
}

bool spool_append(failure *f, spool *s, const void *items, size_t count) {
    size_t bytes = count * s->item_size;
    if (s->folder && !s->writer && s->held.count + bytes > MOST_HELD_BYTES) move_to_file(f, s);
    if (failed(f)) return false;
    if (s->writer) {
        output_write(f, s->writer, items, bytes);
    } else if (bytes > 0 && LIST_RESERVE(f, s->held, bytes)) {
        memcpy(s->held.items + s->held.count, items, bytes);
        s->held.count += bytes;
    }
    s->count += (int64_t)count;
    return !failed(f);
}

bool spool_finish(failure *f, spool *s) {
    if (s->writer) s->file = output_read_back(f, s->writer);
    output_end(f, s->writer);
    s->writer = NULL;
    return !failed(f);
}

bool spool_read(failure *f, const spool *s, int64_t first, void *items, int64_t count) {
    size_t offset = (size_t)first * s->item_size, bytes = (size_t)count * s->item_size;
    if (failed(f)) return false;
    if (s->file) return input_read_at(f, s->file, (int64_t)offset, items, bytes);
    if (bytes > 0) memcpy(items, s->held.items + offset, bytes);
    return true;
}

void spool_free(spool *s) {
    output_end(&(failure){.status = TD_CANCELLED}, s->writer);
    input_close(s->file);
    td_free(s->held.items);
    *s = (spool){0};
}
