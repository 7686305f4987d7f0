// A thin layer on json-c: parsing what Python writes, typed fields whose errors name the file and the field,
// and writing. Nothing here depends on the locale, and each call does nothing once `f` has failed.
//
// json-c's keys are C strings, so U+0000 in a key is held as the two bytes JSON_KEY_NUL. Values keep theirs.
#pragma once

#include <json-c/json_object.h>
#include <json-c/linkhash.h> // for json_object_object_foreach

#include "base/file.h"

#define JSON_KEY_NUL "\xC0\x80"

enum { JSON_MAX_DEPTH = 128, JSON_MAX_BYTES = 256 << 20 };

// json-c takes dozens of bytes for a value, and hundreds for an object, however short their text is.
enum { JSON_MAX_VALUES = 5000000, JSON_MAX_CONTAINERS = 1000000 };

// A value, and where it came from. It borrows from its document, and `source` from whoever parsed that.
typedef struct json {
    failure *f;
    json_object *value; // NULL for null, for a missing field, and after a failure
    const char *source; // the file's name
    char path[96];      // such as "rope_scaling.factor"; "" for the root
} json;

// The root of a document, which json_release frees. A byte-order mark, NaN, Infinity and integers past
// 64 bits are accepted. A syntax error gives "SOURCE:LINE: cause".
json json_parse(failure *f, const char *source, const char *text, size_t size);
json json_parse_part(failure *f, const char *source, size_t lines_before, const char *text, size_t size);
json json_parse_if_valid(failure *f, const char *text, size_t size); // else absent; only memory can fail it
json json_read(failure *f, const char *path);                        // whose root must be an object
void json_release(json root);

// A field of an object, or an item of an array. Those of an absent value are absent; a value of another type
// is an error.
json json_field(json object, const char *key);
json json_item(json array, size_t index);
size_t json_count(json array); // 0 if absent

// Null counts as absent.
static inline bool json_present(json j) {
    return j.value != NULL;
}

static inline bool json_is(json j, json_type type) {
    return json_object_is_type(j.value, type);
}

// Whether it is present and of that type; otherwise an error.
bool json_expect(json j, json_type type);

static inline const struct lh_entry *json_first_entry(json object) {
    return json_expect(object, json_type_object) ? lh_table_head(json_object_get_object(object.value)) : NULL;
}

// Loops over the keys of an object that must be there, in order, until `f` fails. `break` acts as `continue`.
#define JSON_EACH_KEY(object, key)                                                                           \
    for (const struct lh_entry *key##_entry = json_first_entry(object); key##_entry && !failed((object).f);  \
         key##_entry = lh_entry_next(key##_entry))                                                           \
        for (const char *key = lh_entry_k(key##_entry); key; key = NULL)

// A value that must be there. Otherwise these fail, and return 0, false or "".
int64_t json_integer(json j, int64_t least, int64_t most); // 3.0 counts as 3
double json_number(json j);
bool json_boolean(json j);
const char *json_text(json j);

// The same for one that may be absent.
int64_t json_integer_or(json j, int64_t least, int64_t most, int64_t fallback);
double json_number_or(json j, double fallback);
bool json_boolean_or(json j, bool fallback);
const char *json_text_or(json j, const char *fallback);

// Fails with `SOURCE: "PATH" ` and then your words, such as "must be even". Returns false.
bool json_fail(json j, td_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Building a document, which json_release frees. Each json_put sets a field of an object, or, with a NULL
// key, appends to an array. Those that make a container return it, borrowed from its parent.
json json_new(failure *f);
json json_put_object(json parent, const char *key);
json json_put_array(json parent, const char *key);
void json_put_integer(json parent, const char *key, int64_t value);
void json_put_number(json parent, const char *key, double value); // as Python: 1.0, 1e-05; null if not finite
void json_put_boolean(json parent, const char *key, bool value);
void json_put_text(json parent, const char *key, const char *text); // UTF-8; NULL gives null
void json_put_null(json parent, const char *key);
void json_put_value(json parent, const char *key, json value); // shares it with its own document

// A value on one line. Yours to td_free.
char *json_format(json j);

// Writes a value indented, with a final newline.
bool json_write(json j, output *out);
