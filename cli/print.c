// Standard output, and text that a terminal must only show.
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

#include "terminal.h"

static int first_output_error;

char *format_text(const char *format, va_list list) {
    char *text;
    return or_exit(vasprintf(&text, format, list) < 0 ? NULL : text);
}

size_t next_character(const char *text, size_t size, int32_t *character) {
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)size, character);
    return length > 0 ? (size_t)length : 0;
}

size_t valid_length(const char *text, size_t size) {
    size_t at = 0;
    for (size_t length; at < size && (length = next_character(text + at, size - at, &(int32_t){0})) > 0;)
        at += length;
    return at;
}

bool character_acts(int32_t character) {
    return character < 0x20 || (character >= 0x7F && character < 0xA0) ||
           (character >= 0x202A && character <= 0x202E) || (character >= 0x2066 && character <= 0x2069);
}

// The controls in `spared` stay as they are.
static char *escape_into(char *escaped, const char *text, size_t size, const char *spared) {
    char *end = escaped;
    for (size_t at = 0, length; at < size; at += length ? length : 1) {
        int32_t character;
        length = next_character(text + at, size - at, &character);
        if (length && (!character_acts(character) || (text[at] && strchr(spared, text[at]))))
            end = mempcpy(end, text + at, length);
        else if (text[at] == '\n' || text[at] == '\r' || text[at] == '\t')
            end = stpcpy(end, text[at] == '\n' ? "\\n" : text[at] == '\r' ? "\\r" : "\\t");
        else if (length > 1)
            end += sprintf(end, "\\u%04x", (unsigned)character);
        else
            end += sprintf(end, "\\x%02x", (unsigned char)text[at]);
    }
    *end = '\0';
    return escaped;
}

static char *escape(const char *text, size_t size, const char *spared) {
    return escape_into(or_exit(malloc(PRINTABLE_GROWTH * size + 1)), text, size, spared);
}

char *printable_into(char *room, const char *text) {
    return escape_into(room, text, strlen(text), "");
}

char *printable(const char *text) {
    return escape(text, strlen(text), "");
}

// Goes through `text` until it ends or would pass `limit` columns. Returns the bytes, and sets the columns.
static size_t measure(const char *text, int limit, int *columns) {
    size_t at = 0, size = strlen(text);
    *columns = 0;
    while (at < size) {
        int32_t character;
        size_t length = next_character(text + at, size - at, &character);
        int width = length ? utf8proc_charwidth(character) : 1;
        if (width > limit - *columns) break;
        *columns += width;
        at += length ? length : 1;
    }
    return at;
}

int text_width(const char *text) {
    int columns;
    measure(text, INT32_MAX, &columns);
    return columns;
}

size_t text_fitting(const char *text, int columns) {
    return measure(text, columns, &(int){0});
}

int output_error(void) {
    return first_output_error;
}

// A parent may have left the descriptor non-blocking, and then a full pipe is only a reason to wait.
void print_bytes(const char *bytes, size_t size) {
    if (isatty(STDOUT_FILENO)) progress_hide();
    for (size_t done = 0; done < size && !first_output_error;) {
        ssize_t written = write(STDOUT_FILENO, bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            first_output_error = errno;
    }
}

static void print_escaped(const char *text, size_t size) {
    char *escaped = escape(text, size, "\n\t");
    print_bytes(escaped, strlen(escaped));
    free(escaped);
}

void print(const char *format, ...) {
    va_list list;
    va_start(list, format);
    char *text = format_text(format, list);
    va_end(list);
    print_escaped(text, strlen(text));
    free(text);
}

// A model that learnt from Windows text ends its lines with a carriage return too, which is not worth
// showing.
void print_generated(const char *text, size_t size) {
    if (!isatty(STDOUT_FILENO)) {
        print_bytes(text, size);
        return;
    }
    for (const char *carriage; size && (carriage = memchr(text, '\r', size)); text = carriage + 1) {
        print_escaped(text, (size_t)(carriage - text));
        size -= (size_t)(carriage - text) + 1;
    }
    print_escaped(text, size);
}
