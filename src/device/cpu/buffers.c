// The cache of freed buffers.
#include "device/cpu/buffers.h"

#include <string.h>

#include "base/memory.h"

static const size_t LARGE = 1 << 20, MOST_KEPT = REUSE_MEMORY ? 512 << 20 : 0;

static void *remove_kept(buffers *b, int position) {
    void *memory = b->kept[position].memory;
    b->bytes -= b->kept[position].bytes;
    b->count--;
    if (position < b->count)
        memmove(&b->kept[position], &b->kept[position + 1], (size_t)(b->count - position) * sizeof *b->kept);
    return memory;
}

// A large buffer that is not found pushes out as many kept bytes, so the cache does not raise the peak.
void *buffers_take(buffers *b, failure *f, size_t bytes) {
    for (int i = b->count - 1; i >= 0; i--)
        if (b->kept[i].bytes == bytes) return remove_kept(b, i);
    for (size_t before = b->bytes; bytes >= LARGE && b->count > 0 && before - b->bytes < bytes;)
        td_free(remove_kept(b, 0));
    return allocate(f, bytes);
}

void buffers_give(buffers *b, void *memory, size_t bytes) {
    if (bytes >= MOST_KEPT) {
        td_free(memory);
        return;
    }
    while (b->count == KEPT_BUFFERS || b->bytes + bytes > MOST_KEPT)
        td_free(remove_kept(b, 0));
    b->kept[b->count].memory = memory;
    b->kept[b->count++].bytes = bytes;
    b->bytes += bytes;
}

void buffers_free(buffers *b) {
    while (b->count > 0)
        td_free(remove_kept(b, b->count - 1));
}
