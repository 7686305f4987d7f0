// Storing and reading a dataset's ids.
#include "text/snapshot.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"

enum { BLOCK_IDS = 2 << 20 }; // part of the hash, which checkpoints record

snapshot *snapshot_create(failure *f, const char *folder, int32_t vocabulary) {
    snapshot *s = allocate_zeroed(f, 1, sizeof *s);
    if (!s) return NULL;
    atomic_init(&s->references, 1);
    s->folder = folder ? allocate_text(f, "%s", folder) : NULL;
    s->ids = (spool){s->folder, vocabulary <= INT16_MAX + 1 ? sizeof(int16_t) : sizeof(int32_t)};
    return s;
}

void snapshot_release(snapshot *s) {
    if (!s || atomic_fetch_sub(&s->references, 1) > 1) return;
    spool_free(&s->ids);
    td_free(s->block.items);
    td_free(s->source);
    td_free(s->folder);
    td_free(s);
}

static bool is_narrow(const snapshot *s) {
    return s->ids.item_size == sizeof(int16_t);
}

static bool end_block(failure *f, snapshot *s) {
    int32_t *ids = s->block.items;
    size_t count = s->block.count;
    s->block.count = 0;
    s->hash = XXH3_64bits_withSeed(ids, count * sizeof *ids, s->hash);
    for (size_t i = 0; is_narrow(s) && i < count; i++)
        memcpy((char *)ids + i * sizeof(int16_t), &(int16_t){(int16_t)ids[i]}, sizeof(int16_t));
    return spool_append(f, &s->ids, ids, count);
}

bool snapshot_append(failure *f, snapshot *s, const int32_t *ids, size_t count, bool trained) {
    while (count > 0 && !failed(f)) {
        if (s->block.count == BLOCK_IDS && !end_block(f, s)) break;
        size_t taken = (size_t)smaller((int64_t)count, (int64_t)(BLOCK_IDS - s->block.count));
        if (!LIST_RESERVE(f, s->block, taken)) break;
        int32_t *stored = memcpy(s->block.items + s->block.count, ids, taken * sizeof *ids);
        for (size_t i = 0; !trained && i < taken; i++)
            stored[i] = ~stored[i];
        s->has_untrained |= !trained;
        s->block.count += taken;
        s->count += (int64_t)taken;
        ids += taken;
        count -= taken;
    }
    return !failed(f);
}

bool snapshot_finish(failure *f, snapshot *s) {
    if (s->block.count > 0) end_block(f, s);
    td_free(s->block.items);
    memset(&s->block, 0, sizeof s->block);
    return spool_finish(f, &s->ids);
}

bool snapshot_read(failure *f, const snapshot *s, int64_t start, int32_t *ids, int64_t count) {
    if (!spool_read(f, &s->ids, start, ids, count)) return false;
    for (int64_t i = count - 1; is_narrow(s) && i >= 0; i--) { // widened in place, so from the back
        int16_t id;
        memcpy(&id, (const char *)ids + i * (int64_t)sizeof id, sizeof id);
        ids[i] = id;
    }
    return true;
}
