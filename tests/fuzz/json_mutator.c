// Changing bytes seldom leaves JSON whole, so half of the changes to a document are made to one of its
// values.
#include <json-c/json.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEYS = 256, KEY_BYTES = 64, TEXT_BYTES = 1024, LENGTH_BYTES = 8 };

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

static const char awkward[] =
    "[0, 1, 2, 3, -1, 7, 64, 257, 65536, 2147483647, 2147483648, 4294967297, 9223372036854775807,"
    " -9223372036854775808, 0.5, -0.5, 1e-300, 1e300, NaN, Infinity, true, false, null, \"\", \" \","
    " \"\\u0000\", \"\\u00e9\", [], [[]], [null], [0, 0], [\"\", \"\"], {}, {\"\": null}]";

// The keys that the parser has looked for in vain. The linker sends its calls here.
static char missed[KEYS][KEY_BYTES];
static size_t missed_count;

// NOLINTNEXTLINE(bugprone-reserved-identifier)
json_object *__wrap_json_object_object_get(const json_object *object, const char *key);
json_object *__wrap_json_object_object_get(const json_object *object, const char *key) {
    json_object *value = NULL;
    bool known = json_object_object_get_ex(object, key, &value);
    for (size_t i = 0; !known && i < KEYS; i++)
        known = strncmp(missed[i], key, KEY_BYTES - 1) == 0;
    if (!known) snprintf(missed[missed_count++ % KEYS], KEY_BYTES, "%s", key);
    return value;
}

// A field of an object, or else an item of an array.
typedef struct place {
    json_object *parent, *value;
    const char *key;
    size_t index;
} place;

static size_t below(unsigned *seed, size_t count) {
    return count ? (size_t)rand_r(seed) % count : 0;
}

static size_t count_in(json_object *value) {
    return json_object_is_type(value, json_type_object)  ? (size_t)json_object_object_length(value)
           : json_object_is_type(value, json_type_array) ? json_object_array_length(value)
                                                         : 0;
}

// Each step down is as likely as its neighbours, so a long vocabulary does not crowd out the settings.
static place somewhere_in(json_object *parent, unsigned *seed) {
    place p = {parent, .index = below(seed, count_in(parent))};
    if (json_object_is_type(parent, json_type_array)) {
        p.value = json_object_array_get_idx(parent, p.index);
    } else {
        size_t at = 0;
        json_object_object_foreach(parent, key, value) if (at++ == p.index) p.key = key, p.value = value;
    }
    return count_in(p.value) && below(seed, 4) ? somewhere_in(p.value, seed) : p;
}

static json_object *new_value(json_object *root, json_object *old, unsigned *seed) {
    json_object *made = NULL, *choices = json_tokener_parse(awkward);
    size_t way = below(seed, 3);
    if (way == 0 && json_object_is_type(old, json_type_string)) {
        char text[TEXT_BYTES];
        snprintf(text, sizeof text, "%s", json_object_get_string(old));
        size_t size = LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof text);
        made = json_object_new_string_len(text, (int)size);
    } else {
        json_object_deep_copy(somewhere_in(way == 1 ? root : choices, seed).value, &made, NULL);
    }
    json_object_put(choices);
    return made;
}

static void change(json_object *root, unsigned *seed) {
    place p = somewhere_in(root, seed);
    size_t way = below(seed, 6);
    if (way == 0 && p.key)
        json_object_object_del(p.parent, p.key);
    else if (way == 0)
        json_object_array_del_idx(p.parent, p.index, 1);
    else if (!p.key)
        json_object_array_put_idx(p.parent, way == 1 ? count_in(p.parent) : p.index,
                                  new_value(root, p.value, seed));
    else
        json_object_object_add(p.parent,
                               way < 3 && missed_count ? missed[below(seed, missed_count) % KEYS] : p.key,
                               new_value(root, p.value, seed));
}

// The document is the whole input, its first line, or a SafeTensors header after its length.
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    size_t start = size > LENGTH_BYTES && bytes[LENGTH_BYTES - 1] == 0 ? LENGTH_BYTES : 0, changed = 0;
    json_tokener *tokener = json_tokener_new();
    json_object *root =
        below(&seed, 2) ? json_tokener_parse_ex(tokener, (char *)bytes + start, (int)(size - start)) : NULL;
    if (count_in(root)) {
        size_t length, end = start + json_tokener_get_parse_end(tokener);
        if (bytes[end - 1] == '\n') end--;
        change(root, &seed);
        const char *text = json_object_to_json_string_length(root, JSON_C_TO_STRING_PLAIN, &length);
        if (start + length + size - end <= room) {
            changed = start + length + size - end;
            memmove(bytes + start + length, bytes + end, size - end);
            memcpy(bytes + start, text, length);
            memcpy(bytes, &(uint64_t){length}, start);
        }
    }
    json_object_put(root);
    json_tokener_free(tokener);
    return changed ? changed : LLVMFuzzerMutate(bytes, size, room);
}
