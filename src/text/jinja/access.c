// Reading values: truth, comparison, length, items and slices.
#include <stdlib.h>

#include "base/numbers.h"
#include "text/jinja/value.h"

static bool has_items(value v) {
    return v.kind == IS_LIST || v.kind == IS_TUPLE || v.kind == IS_GENERATOR;
}

bool is_true(value v) {
    if (is_numeric(v)) return number_in(v) != 0;
    return is_indexed(v) || v.kind == IS_MAP ? v.count > 0 : is_given(v);
}

static bool containers_equal(machine *m, value a, value b) {
    if (a.count != b.count || !jinja_enter(m)) return false;
    bool same = true;
    for (size_t i = 0; same && i < a.count; i++) {
        const value *other = a.kind == IS_MAP ? entry_of(m, b, a.items[i++]) : &b.items[i];
        same = other && values_equal(m, a.items[i], *other);
    }
    m->depth--;
    return same;
}

bool values_equal(machine *m, value a, value b) {
    if (a.kind == IS_TEXT && b.kind == IS_TEXT) return texts_equal(m, &a, &b);
    if (!jinja_spend(m, 1)) return false;
    if (is_numeric(a) && is_numeric(b)) return values_order(m, a, b) == 0;
    if (a.kind != b.kind) return false;
    if (has_items(a) || a.kind == IS_MAP) return containers_equal(m, a, b);
    return !is_given(a) || a.bytes == b.bytes;
}

double values_order(machine *m, value a, value b) {
    if (is_whole(a) && is_whole(b)) return (a.integer > b.integer) - (a.integer < b.integer);
    if (is_numeric(a) && is_numeric(b)) return number_in(a) == number_in(b) ? 0 : number_in(a) - number_in(b);
    if (a.kind != b.kind || !is_indexed(a)) jinja_mismatch(m, "a comparison", is_given(a) ? b : a);
    if (!jinja_enter(m)) return 0;
    size_t shared = a.count < b.count ? a.count : b.count;
    double order = 0;
    if (a.kind == IS_TEXT && jinja_spend(m, shared / BYTES_A_STEP))
        order = (double)memcmp(text_in(a).bytes, text_in(b).bytes, shared);
    for (size_t i = 0; a.kind != IS_TEXT && order == 0 && i < shared; i++)
        if (!values_equal(m, a.items[i], b.items[i])) order = values_order(m, a.items[i], b.items[i]);
    m->depth--;
    return order != 0 ? order : (double)a.count - (double)b.count;
}

const value *entry_of(machine *m, value map, value key) {
    for (size_t i = 0; i < map.count && !failed(m->f); i += 2)
        if (values_equal(m, map.items[i], key)) return &map.items[i + 1];
    return NULL;
}

size_t length_of(machine *m, value v) {
    if (v.kind == IS_UNDEFINED) return 0;
    if (v.kind == IS_MAP) return v.count / 2;
    if (!is_indexed(v)) jinja_mismatch(m, "length", v);
    if (v.kind != IS_TEXT || !jinja_spend(m, v.count / BYTES_A_STEP)) return failed(m->f) ? 0 : v.count;
    size_t characters = 0;
    for (size_t i = 0; i < v.count; i++)
        characters += !continues_character(v.bytes[i]);
    return characters;
}

value iterate(machine *m, value v) {
    value list = EMPTY(IS_LIST);
    if (has_items(v)) {
        list = v, list.kind = IS_LIST;
    } else if (v.kind == IS_MAP) {
        for (size_t i = 0; i < v.count && !failed(m->f); i += 2)
            list = with_item(m, list, v.items[i]);
    } else if (v.kind == IS_TEXT) {
        for (size_t at = 0, length; at < v.count && !failed(m->f); at += length) {
            length = (size_t)character_at(v.bytes + at).length;
            list = with_item(m, list, text_value((span){v.bytes + at, length}));
        }
    } else if (v.kind != IS_UNDEFINED) {
        jinja_mismatch(m, "a loop", v);
    }
    return list;
}

// The offset of the character with that number.
static size_t offset_of(value text, int64_t number) {
    size_t at = 0;
    for (; number > 0 && at < text.count; number--)
        at += (size_t)character_at(text.bytes + at).length;
    return at;
}

// Items or characters from `start` up to `end`, which lie within it.
static value part_of(value v, int64_t start, int64_t end) {
    if (end <= start) return EMPTY(v.kind);
    if (v.kind == IS_TEXT) return text_value(span_part(text_in(v), offset_of(v, start), offset_of(v, end)));
    return (value){v.kind, (size_t)(end - start), .items = v.items + start};
}

value item_of(machine *m, value v, value key) {
    if (v.kind == IS_UNDEFINED) return jinja_mismatch(m, "a subscript", v);
    if (v.kind == IS_NAMESPACE) v = *v.attributes;
    const value *entry = v.kind == IS_MAP ? entry_of(m, v, key) : NULL;
    if (entry) return *entry;
    if (key.kind == IS_TEXT) return (value){IS_UNDEFINED, key.count, .bytes = key.bytes};
    if (!is_indexed(v) || !is_whole(key)) return UNDEFINED;
    int64_t length = (int64_t)length_of(m, v), index = key.integer + (key.integer < 0 ? length : 0);
    if (index < 0 || index >= length) return UNDEFINED;
    return v.kind == IS_TEXT ? part_of(v, index, index + 1) : v.items[index];
}

static int64_t slice_bound(value bound, int64_t length, bool backward, int64_t fallback) {
    if (bound.kind == IS_NONE) return fallback;
    return clamped(bound.integer + (bound.integer < 0 ? length : 0), -backward, length - backward);
}

value slice_of(machine *m, value v, const value bounds[3]) {
    if (!is_indexed(v)) return jinja_mismatch(m, "a slice", v);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != IS_NONE && !is_whole(bounds[i])) return jinja_mismatch(m, "a slice", bounds[i]);
    int64_t length = (int64_t)length_of(m, v);
    int64_t step = bounds[2].kind == IS_NONE ? 1 : clamped(bounds[2].integer, -length - 1, length + 1);
    if (step == 0) return jinja_fail(m, "a slice's step cannot be 0");
    bool backward = step < 0;
    int64_t start = slice_bound(bounds[0], length, backward, backward ? length - 1 : 0);
    int64_t end = slice_bound(bounds[1], length, backward, backward ? -1 : length);
    if (step == 1) return part_of(v, start, end);

    value all = iterate(m, v), part = EMPTY(v.kind);
    for (int64_t i = start; (backward ? i > end : i < end) && !failed(m->f); i += step)
        part =
            v.kind == IS_TEXT ? with_text(m, part, text_in(all.items[i])) : with_item(m, part, all.items[i]);
    return part;
}

typedef struct sorting {
    machine *m;
    const value *keys;
    bool reversed;
} sorting;

static int compare_places(const void *left, const void *right, void *user) {
    const sorting *s = user;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    double order = values_order(s->m, s->keys[s->reversed ? b : a], s->keys[s->reversed ? a : b]);
    return order < 0 ? -1 : order > 0 ? 1 : (a > b) - (a < b);
}

value sorted_by(machine *m, value items, value keys, bool reversed) {
    value sorted = EMPTY(IS_LIST);
    size_t *places = jinja_allocate(m, (1 + items.count) * sizeof *places);
    if (!places) return sorted;
    for (size_t i = 0; i < items.count; i++)
        places[i] = i;
    qsort_r(places, items.count, sizeof *places, compare_places, &(sorting){m, keys.items, reversed});
    for (size_t i = 0; i < items.count; i++)
        sorted = with_item(m, sorted, items.items[places[i]]);
    return sorted;
}

size_t find_text(machine *m, span text, size_t start, span part) {
    if (failed(m->f)) return SIZE_MAX;
    const char *found = memmem(text.bytes + start, text.length - start, part.bytes, part.length);
    size_t end = found ? (size_t)(found - text.bytes) : text.length;
    return jinja_spend(m, 1 + (end - start + part.length) / BYTES_A_STEP) && found ? end : SIZE_MAX;
}

bool is_python_space(int32_t point) {
    return is_white_space(point) || (point >= 0x1c && point <= 0x1f);
}

static bool is_among(machine *m, const char *at, value characters) {
    character found = character_at(at);
    if (!is_given(characters)) return jinja_spend(m, 1) && is_python_space(found.point);
    return find_text(m, text_in(characters), 0, (span){at, (size_t)found.length}) != SIZE_MAX;
}

span stripped(machine *m, span text, value characters, int ends) {
    if (is_given(characters) && characters.kind != IS_TEXT) jinja_mismatch(m, "strip", characters);
    const char *start = text.bytes, *end = start + text.length;
    while (ends & LEFT_END && start < end && is_among(m, start, characters))
        start += character_at(start).length;
    while (ends & RIGHT_END && start < end && is_among(m, end - character_before(end).length, characters))
        end -= character_before(end).length;
    return (span){start, (size_t)(end - start)};
}
