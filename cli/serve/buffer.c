// Growing bytes.
#include <stdlib.h>
#include <string.h>

#include "serve.h"

void buffer_add(buffer *b, const void *bytes, size_t size) {
    if (b->size + size >= b->capacity) {
        b->capacity = 2 * b->size + size + 1;
        b->bytes = or_exit(realloc(b->bytes, b->capacity));
    }
    if (size) memcpy(b->bytes + b->size, bytes, size);
    b->bytes[b->size += size] = '\0';
}
