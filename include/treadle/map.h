// Named tensors in the order they were added: a model's parameters, or the content of a file.
#ifndef TREADLE_MAP_H
#define TREADLE_MAP_H

#include "treadle/common.h"

TD_API_BEGIN

typedef struct td_map td_map;

// The map is yours to destroy. It retains its tensors, and destroying it releases them.
td_map *td_map_create(td_context *c);
void td_map_destroy(td_context *c, td_map *map);

// Adds `x` under a copy of `name`, and returns `x`. A repeated name is an error.
td_tensor *td_map_add(td_context *c, td_map *map, const char *name, td_tensor *x);

// The tensor of that name, borrowed from the map. td_map_get fails if there is none; td_map_find returns
// NULL.
td_tensor *td_map_get(td_context *c, const td_map *map, const char *name);
td_tensor *td_map_find(const td_map *map, const char *name);

// Entries by position; NULL past the end.
size_t td_map_count(const td_map *map);
const char *td_map_name(const td_map *map, size_t index);
td_tensor *td_map_tensor(const td_map *map, size_t index);

TD_API_END
#endif
