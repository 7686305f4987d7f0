// protobuf-c copies every field that it unpacks, so the fields of the outer messages are stepped over here.
#include "format/onnx_wire.h"

#include "base/numbers.h"

enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 };

typedef struct field {
    uint64_t number;
    int type;
    span whole, content;
} field;

static bool malformed(failure *f, const char *path) {
    return fail(f, TD_ERROR_FORMAT, "%s: not an ONNX file, or one that is damaged or cut short", path);
}

static uint64_t read_varint(wire_reader *r, span *rest) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && rest->first < rest->end; shift += 7) {
        if (rest->first < r->held.first || rest->first >= r->held.end) {
            r->held = (span){rest->first, smaller(rest->first + (int64_t)sizeof r->window, r->in->size)};
            if (!input_read_at(r->failure, r->in, r->held.first, r->window,
                               (size_t)(r->held.end - r->held.first)))
                return 0;
        }
        uint8_t byte = r->window[rest->first++ - r->held.first];
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
    return malformed(r->failure, r->in->path);
}

// Takes the next field off `rest`. Returns false at its end, and on failure.
static bool next_field(wire_reader *r, span *rest, field *next) {
    if (rest->first == rest->end || failed(r->failure)) return false;
    int64_t first = rest->first;
    uint64_t key = read_varint(r, rest), length = 0;
    switch (key & 7) {
    case VARINT: read_varint(r, rest); break;
    case FIXED_64: length = 8; break;
    case FIXED_32: length = 4; break;
    case DELIMITED: length = read_varint(r, rest); break;
    default: length = UINT64_MAX;
    }
    if (key >> 3 == 0 || length > (uint64_t)(rest->end - rest->first)) malformed(r->failure, r->in->path);
    if (failed(r->failure)) return false;
    int64_t end = rest->first + (int64_t)length;
    *next = (field){key >> 3, (int)(key & 7), {first, end}, {rest->first, end}};
    rest->first = end;
    return true;
}

typedef struct source {
    failure *failure;
    region *memory;
} source;

static void *take(void *user, size_t bytes) {
    const source *from = user;
    return region_take(from->failure, from->memory, bytes, 1);
}

static void leave(void *user, void *memory) {
    (void)user, (void)memory;
}

void *wire_unpack(failure *f, region *memory, const char *path, const ProtobufCMessageDescriptor *type,
                  ProtobufCBinaryData bytes) {
    if (failed(f)) return NULL;
    ProtobufCAllocator allocator = {take, leave, &(source){f, memory}};
    void *message = protobuf_c_message_unpack(type, &allocator, bytes.len, bytes.data);
    if (!message) malformed(f, path);
    return message;
}

typedef LIST(uint8_t) byte_list;

static void keep(wire_reader *r, byte_list *kept, span part) {
    size_t bytes = (size_t)(part.end - part.first);
    if (kept->count + bytes > INT32_MAX) malformed(r->failure, r->in->path); // protobuf's limit
    if (bytes == 0 || failed(r->failure) || !LIST_RESERVE(r->failure, *kept, bytes)) return;
    input_read_at(r->failure, r->in, part.first, kept->items + kept->count, bytes);
    kept->count += bytes;
}

void *wire_unpack_without(wire_reader *r, span where, const ProtobufCMessageDescriptor *type, int number,
                          spans *left_out) {
    byte_list kept = {0};
    int64_t unread = where.first;
    for (field next; next_field(r, &where, &next);) {
        if (next.number != (uint64_t)number || next.type != DELIMITED) continue;
        keep(r, &kept, (span){unread, next.whole.first});
        if (!LIST_PUSH(r->failure, *left_out, next.content)) break;
        unread = next.whole.end;
    }
    keep(r, &kept, (span){unread, where.end});
    void *message =
        wire_unpack(r->failure, r->memory, r->in->path, type, (ProtobufCBinaryData){kept.count, kept.items});
    td_free(kept.items);
    return message;
}

bool wire_has_integer(wire_reader *r, span where, int number) {
    for (field next; next_field(r, &where, &next);)
        if (next.number == (uint64_t)number) return next.type == VARINT;
    return false;
}

int64_t wire_count(wire_reader *r, span where, int number, int64_t most) {
    int64_t count = 0;
    for (field next; count < most && next_field(r, &where, &next);)
        count += next.number == (uint64_t)number;
    return count;
}
