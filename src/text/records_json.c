// Records in JSON Lines or a JSON array. Each object is found by its brackets, and parsed alone.
#include "tensor/context.h"
#include "text/reader.h"
#include "text/record_fields.h"

typedef struct finder {
    record_source *source;
    enum { NO_ARRAY, IN_ARRAY, AFTER_ARRAY } array;
    int64_t line;

    byte_list object; // so far
    int64_t depth;    // 0 between objects
    bool in_string, escaped;
    bool one_line; // it began as JSON Lines do, so a line's end ends it
    char last;     // outside of strings and white space
} finder;

static void deliver_object(finder *p) {
    record_source *s = p->source;
    span text = span_of_list(&p->object);
    json root = json_parse_part(&s->c->failure, s->in->path, (size_t)s->line - 1, text.bytes, text.length);
    heading h = NO_HEADING;
    json_object *values[FIELD_COUNT + 1] = {0};
    JSON_EACH_KEY(root, key) {
        values[heading_add(&h, &s->columns, span_of(key))] = json_field(root, key).value;
    }
    record_deliver(s, &h, values);
    json_release(root);
    p->object.count = 0, p->depth = 0;
}

static void extend_object(finder *p, span more) {
    if (p->object.count + more.length > MOST_RECORD_BYTES)
        record_fail(p->source, "the record is larger than the limit of %d MiB", MOST_RECORD_BYTES >> 20);
    else
        append_bytes(&p->source->c->failure, &p->object, more);
}

// Byte-order marks stand between files that were joined.
static void pass_between(finder *p, char byte) {
    record_source *s = p->source;
    s->line = p->line;
    if (byte && strchr(" \t\r\n\xEF\xBB\xBF", byte)) return;
    if (byte == '{' && p->array != AFTER_ARRAY)
        p->depth = 1, p->one_line = false;
    else if (byte == '[' && p->array == NO_ARRAY && s->count == 0)
        p->array = IN_ARRAY;
    else if (byte == ']' && p->array == IN_ARRAY)
        p->array = AFTER_ARRAY;
    else if (byte == '/' || byte == '#' || byte == '`')
        record_fail(s, "not valid JSON: remove this %s", byte == '`' ? "Markdown fence" : "comment");
    else if (p->array == AFTER_ARRAY)
        record_fail(
            s,
            "not valid JSON: more follows the array; a record is an object, such as {\"messages\": [...]}");
    else if (byte != ',' || (p->array != IN_ARRAY && s->count == 0))
        record_fail(s, "not valid JSON for a record, which is an object such as {\"text\": \"...\"}");
}

// Whether this byte ends the object, rightly or not.
static bool pass_inside(finder *p, char byte) {
    if (byte == '\n' && p->last && strchr(",:[{", p->last)) p->one_line = false; // it was typed on several
    if (byte == '\n') return p->one_line || p->in_string;
    if (!p->in_string && byte != ' ' && byte != '\t') p->last = byte;
    if (p->in_string) {
        p->in_string = p->escaped || byte != '"';
        p->escaped = !p->escaped && byte == '\\';
    } else if (byte == '"') {
        p->in_string = true;
        p->one_line |= p->array == NO_ARRAY && p->line == p->source->line;
    } else {
        p->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
    return p->depth == 0;
}

static void take_piece(td_context *c, text_piece piece, void *user) {
    finder *p = user;
    span text = piece.text;
    size_t start = 0; // of the object, within this piece
    p->source->bytes = piece.bytes;
    for (size_t i = 0; i < text.length && context_ok(c); p->line += text.bytes[i++] == '\n') {
        if (p->depth == 0) {
            pass_between(p, text.bytes[start = i]);
        } else if (pass_inside(p, text.bytes[i])) {
            extend_object(p, span_part(text, start, i + (text.bytes[i] != '\n')));
            deliver_object(p);
        }
    }
    if (p->depth > 0) extend_object(p, span_part(text, start, text.length));
}

void read_json_records(record_source *s) {
    finder p = {s, .line = 1};
    read_pieces(s->c, NULL, s->in, TEXT_CLEANED, take_piece, &p);
    if (p.depth > 0) deliver_object(&p);
    if (p.array == IN_ARRAY) record_fail(s, "not valid JSON: the array is cut short");
    td_free(p.object.items);
}
