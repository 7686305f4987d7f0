// Open addressing with linear probing, at most half full.
#include "base/table.h"

#include "base/memory.h"

struct table_entry {
    uint64_t key;
    int64_t next; // the position plus one, so that zeroed entries are empty
};

static struct table_entry *slot_for(const table *t, uint64_t key) {
    size_t i = (key * 0x9e3779b97f4a7c15u) >> 32;
    for (;; i++) {
        struct table_entry *entry = &t->entries[i & (t->capacity - 1)];
        if (!entry->next || entry->key == key) return entry;
    }
}

int64_t table_find(const table *t, uint64_t key) {
    return t->count ? slot_for(t, key)->next - 1 : ABSENT;
}

static bool grow(failure *f, table *t) {
    table grown = {.count = t->count, .capacity = t->capacity ? 2 * t->capacity : 32};
    grown.entries = allocate_zeroed(f, grown.capacity, sizeof *grown.entries);
    if (!grown.entries) return false;
    for (size_t i = 0; i < t->capacity; i++)
        if (t->entries[i].next) *slot_for(&grown, t->entries[i].key) = t->entries[i];
    table_free(t);
    *t = grown;
    return true;
}

bool table_put(failure *f, table *t, uint64_t key, int64_t position) {
    if (2 * (t->count + 1) > t->capacity && !grow(f, t)) return false;
    struct table_entry *entry = slot_for(t, key);
    t->count += !entry->next;
    *entry = (struct table_entry){key, position + 1};
    return true;
}

void table_free(table *t) {
    td_free(t->entries);
    *t = (table){0};
}
