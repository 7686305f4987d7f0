// Unpacking ONNX's protobuf messages, while their largest fields stay in the file.
#pragma once

#include "base/file.h"
#include "base/region.h"
#include "onnx.pb-c.h"

// Bytes [first, end) of a file.
typedef struct span {
    int64_t first, end;
} span;

typedef LIST(span) spans;

// Reads a file's fields through a window, since most are a few bytes long.
typedef struct wire_reader {
    failure *failure;
    region *memory;
    const input *in;
    span held;
    uint8_t window[4096];
} wire_reader;

// A message in `memory`, or NULL with a failure that names `path`.
void *wire_unpack(failure *f, region *memory, const char *path, const ProtobufCMessageDescriptor *type,
                  ProtobufCBinaryData bytes);

// The message at `where`, without the fields of this number. The places of their contents join `left_out`.
void *wire_unpack_without(wire_reader *r, span where, const ProtobufCMessageDescriptor *type, int number,
                          spans *left_out);

// Whether the message at `where` has an integer field of this number.
bool wire_has_integer(wire_reader *r, span where, int number);

// How many fields have that number, but no more than `most`.
int64_t wire_count(wire_reader *r, span where, int number, int64_t most);
