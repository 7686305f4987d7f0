// The machine's memory and bounds, and making values.
#include "text/jinja/value.h"

#include "base/text.h"

enum { BLOCK_BYTES = 16 << 10, ALIGNMENT = 8 };

// The unwritten end of a buffer. A value that ends at `end` may grow into it, since no other can see that.
typedef struct room {
    const machine *owner; // a template's constants are shared among threads, and must not grow in place
    char *end, *limit;
} room;

void jinja_release(machine *m) {
    for (size_t i = 0; i < m->blocks.count; i++)
        td_free(m->blocks.items[i]);
    td_free(m->blocks.items);
}

value jinja_fail(machine *m, const char *format, ...) {
    char words[512];
    va_list arguments;
    va_start(arguments, format);
    text_format(words, sizeof words, format, arguments);
    va_end(arguments);
    for (char *at = words; (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    fail(m->f, m->status, "%s:%d: %.*s", m->name, m->line, (int)utf8_valid_length(words, strlen(words)),
         words);
    return UNDEFINED;
}

value jinja_mismatch(machine *m, const char *what, value v) {
    static const char *const kinds[] = {
        [IS_UNDEFINED] = "an undefined value",
        [IS_NONE] = "none",
        [IS_BOOLEAN] = "a boolean",
        [IS_INTEGER] = "an integer",
        [IS_FLOAT] = "a float",
        [IS_TEXT] = "a string",
        [IS_LIST] = "a list",
        [IS_TUPLE] = "a tuple",
        [IS_GENERATOR] = "a generator",
        [IS_MAP] = "a mapping",
        [IS_NAMESPACE] = "a namespace",
        [IS_LOOP] = "a loop",
        [IS_FUNCTION] = "a function",
    };
    if (v.kind == IS_UNDEFINED && v.count > 0)
        return jinja_fail(m, "\"%.*s\" is undefined", (int)v.count, v.bytes);
    return jinja_fail(m, "%s cannot take %s here", what, kinds[v.kind]);
}

static void *take_memory(machine *m, size_t bytes) {
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    m->bytes += bytes;
    if (m->bytes > MOST_VALUE_BYTES)
        jinja_fail(m, "it takes more than the limit of %d MiB", MOST_VALUE_BYTES >> 20);
    if (failed(m->f)) return NULL;
    if (bytes > m->unused_bytes) {
        bool own_block = bytes > BLOCK_BYTES / 8;
        char *block =
            LIST_RESERVE(m->f, m->blocks, 1) ? allocate(m->f, own_block ? bytes : BLOCK_BYTES) : NULL;
        if (!block) return NULL;
        m->blocks.items[m->blocks.count++] = block;
        if (own_block) return block;
        m->unused = block, m->unused_bytes = BLOCK_BYTES;
    }
    m->unused += bytes, m->unused_bytes -= bytes;
    return m->unused - bytes;
}

void *jinja_allocate(machine *m, size_t bytes) {
    void *memory = take_memory(m, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

// The same value, whose `had` bytes are moved to a buffer of this capacity.
static value moved(machine *m, value v, size_t had, size_t capacity) {
    room *r = take_memory(m, sizeof *r + capacity);
    if (!r) return v;
    char *start = (char *)(r + 1);
    *r = (room){m, had ? mempcpy(start, v.bytes, had) : start, start + capacity};
    v.bytes = start, v.room = r;
    return v;
}

value text_with_room(machine *m, size_t bytes) {
    return moved(m, EMPTY(IS_TEXT), 0, bytes);
}

// Appends `count` bytes or items, each of `size` bytes.
static value extended(machine *m, value v, const void *more, size_t count, size_t size) {
    size_t had = v.count * size, extra = count * size;
    if (count == 0 || !jinja_spend(m, 1 + extra / BYTES_A_STEP)) return v;
    const room *r = v.room;
    if (!r || r->owner != m || r->end != v.bytes + had || (size_t)(r->limit - r->end) < extra)
        v = moved(m, v, had, 2 * had + extra);
    if (failed(m->f) || !v.room) return v;
    v.room->end = mempcpy(v.room->end, more, extra);
    v.count += count;
    return v;
}

value with_text(machine *m, value text, span more) {
    return extended(m, text, more.bytes, more.length, 1);
}

value with_items(machine *m, value list, const value *items, size_t count) {
    return extended(m, list, items, count, sizeof *items);
}

value with_item(machine *m, value list, value item) {
    return with_items(m, list, &item, 1);
}

value with_entry(machine *m, value map, value key, value item) {
    const value *old = entry_of(m, map, key);
    if (!old) return with_items(m, map, (value[]){key, item}, 2);
    value copy = with_items(m, EMPTY(IS_MAP), map.items, map.count);
    if (copy.count > 0) ((value *)copy.items)[old - map.items] = item;
    return copy;
}

value with_entries(machine *m, value map, value more) {
    if (more.kind != IS_MAP) jinja_mismatch(m, "**", more);
    for (size_t i = 0; i < more.count && !failed(m->f); i += 2)
        map = with_entry(m, map, more.items[i], more.items[i + 1]);
    return map;
}

static value key_from_json(machine *m, const char *key) {
    value text = EMPTY(IS_TEXT);
    for (const char *nul; (nul = strstr(key, JSON_KEY_NUL)); key = nul + strlen(JSON_KEY_NUL))
        text = with_text(m, with_text(m, text, (span){key, (size_t)(nul - key)}), (span){"", 1});
    return with_text(m, text, span_of(key));
}

// JSON's parsers give INT64_MIN for any integer below it too.
static value integer_from_json(machine *m, json_object *source) {
    int64_t whole = json_object_get_int64(source);
    if (whole != INT64_MIN && json_object_get_uint64(source) <= INT64_MAX) return integer_value(whole);
    return jinja_fail(m, "it is given an integer too large for 64 bits; give that as a string");
}

value value_from_json(machine *m, json_object *source) {
    value made = EMPTY(json_object_is_type(source, json_type_array) ? IS_LIST : IS_MAP);
    switch (json_object_get_type(source)) {
    case json_type_null: return NONE;
    case json_type_boolean: return boolean_value(json_object_get_boolean(source));
    case json_type_int: return integer_from_json(m, source);
    case json_type_double: return float_value(json_object_get_double(source));
    case json_type_string:
        return with_text(m, EMPTY(IS_TEXT),
                         (span){json_object_get_string(source), (size_t)json_object_get_string_len(source)});
    case json_type_array:
        for (size_t i = 0; i < json_object_array_length(source); i++)
            made = with_item(m, made, value_from_json(m, json_object_array_get_idx(source, i)));
        break;
    case json_type_object: {
        json_object_object_foreach(source, key, item) {
            made = with_items(m, made, (value[]){key_from_json(m, key), value_from_json(m, item)}, 2);
        }
    }
    }
    return made;
}
