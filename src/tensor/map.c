// Named tensors: a list for the order, and a table of the names' hashes for look-up.
#include "treadle/map.h"

#include <string.h>
#include <xxhash.h>

#include "base/table.h"
#include "tensor/context.h"

typedef struct entry {
    char *name;
    td_tensor *tensor;
    int64_t same_hash; // the previous entry whose name has this hash, or ABSENT
} entry;

struct td_map {
    LIST(entry) entries;
    table by_hash;
};

static uint64_t hash(const char *name) {
    return XXH3_64bits(name, strlen(name));
}

td_map *td_map_create(td_context *c) {
    return c ? allocate_zeroed(&c->failure, 1, sizeof(td_map)) : NULL;
}

void td_map_destroy(td_context *c, td_map *map) {
    if (!map) return;
    for (size_t i = 0; i < map->entries.count; i++) {
        td_free(map->entries.items[i].name);
        td_release(c, map->entries.items[i].tensor);
    }
    td_free(map->entries.items);
    table_free(&map->by_hash);
    td_free(map);
}

td_tensor *td_map_add(td_context *c, td_map *map, const char *name, td_tensor *x) {
    if (!context_ok(c)) return NULL;
    if (!map || !name || !x) return refuse(c, "map_add: %s is NULL", !map ? "map" : !name ? "name" : "x");
    if (td_map_find(map, name)) return refuse(c, "map_add: there is already a tensor named \"%s\"", name);

    uint64_t key = hash(name);
    entry added = {allocate_copy(&c->failure, name, strlen(name) + 1), x, table_find(&map->by_hash, key)};
    if (!added.name || !LIST_RESERVE(&c->failure, map->entries, 1) ||
        !table_put(&c->failure, &map->by_hash, key, (int64_t)map->entries.count)) {
        td_free(added.name);
        return NULL;
    }
    map->entries.items[map->entries.count++] = added;
    return td_retain(c, x);
}

td_tensor *td_map_find(const td_map *map, const char *name) {
    if (!map || !name) return NULL;
    for (int64_t i = table_find(&map->by_hash, hash(name)); i != ABSENT; i = map->entries.items[i].same_hash)
        if (strcmp(map->entries.items[i].name, name) == 0) return map->entries.items[i].tensor;
    return NULL;
}

td_tensor *td_map_get(td_context *c, const td_map *map, const char *name) {
    if (!context_ok(c)) return NULL;
    if (!map || !name) return refuse(c, "map_get: %s is NULL", map ? "name" : "map");
    td_tensor *x = td_map_find(map, name);
    return x ? x : refuse(c, "map_get: no tensor is named \"%s\"", name);
}

size_t td_map_count(const td_map *map) {
    return map ? map->entries.count : 0;
}

const char *td_map_name(const td_map *map, size_t index) {
    return index < td_map_count(map) ? map->entries.items[index].name : NULL;
}

td_tensor *td_map_tensor(const td_map *map, size_t index) {
    return index < td_map_count(map) ? map->entries.items[index].tensor : NULL;
}
