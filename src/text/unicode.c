// Character classes, from utf8proc's tables.
#include "text/unicode.h"

#include <utf8proc.h>

bool append_bytes(failure *f, byte_list *list, span bytes) {
    if (bytes.length == 0) return true;
    if (!LIST_RESERVE(f, *list, bytes.length)) return false;
    memcpy(list->items + list->count, bytes.bytes, bytes.length);
    list->count += bytes.length;
    return true;
}

static bool within(int32_t value, int32_t first, int32_t last) {
    return value >= first && value <= last;
}

character_class class_beyond_ascii(int32_t point) {
    int category = utf8proc_category(point);
    if (within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO)) return CLASS_LETTER;
    if (within(category, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO)) return CLASS_NUMBER;
    bool is_space = within(category, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP) || point == 0x85;
    return is_space ? CLASS_SPACE : CLASS_OTHER;
}

bool is_number(int32_t point) {
    return class_of(point) == CLASS_NUMBER;
}

bool is_white_space(int32_t point) {
    return class_of(point) == CLASS_SPACE;
}

// Letters, marks, digits and connectors; then the two joiners, and letters in circles and squares.
bool is_word_character(int32_t point) {
    int category = utf8proc_category(point);
    return within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           within(point, 0x200c, 0x200d) || within(point, 0x24b6, 0x24e9) ||
           within(point, 0x1f130, 0x1f149) || within(point, 0x1f150, 0x1f169) ||
           within(point, 0x1f170, 0x1f189);
}

bool is_punctuation(int32_t point) {
    if (point < 0x80) return within(point, '!', '~') && class_of(point) == CLASS_OTHER;
    return within(utf8proc_category(point), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

size_t leading_space(span text) {
    size_t at = 0;
    while (at < text.length && is_white_space(character_at(text.bytes + at).point))
        at += (size_t)character_at(text.bytes + at).length;
    return at;
}

size_t trailing_space(span text) {
    size_t end = text.length;
    while (end > 0 && is_white_space(character_before(text.bytes + end).point))
        end -= (size_t)character_before(text.bytes + end).length;
    return text.length - end;
}

// A byte that prints in Latin-1 is that character, and the rest take the code points from U+0100 in order.
int32_t spelling_of_byte(int byte) {
    return byte <= ' '                ? 0x100 + byte
           : within(byte, 0x7f, 0xa0) ? 0x121 + byte - 0x7f
           : byte == 0xad             ? 0x143
                                      : byte;
}

int spelled_byte(int32_t point) {
    if (point < 0x100) return spelling_of_byte(point) == point ? point : -1;
    return point <= 0x120 ? point - 0x100 : point < 0x143 ? point - 0x121 + 0x7f : point == 0x143 ? 0xad : -1;
}

bool append_spelling(failure *f, byte_list *list, span bytes) {
    if (!LIST_RESERVE(f, *list, 2 * bytes.length)) return false;
    for (size_t i = 0; i < bytes.length; i++)
        list->count += (size_t)utf8proc_encode_char(spelling_of_byte((uint8_t)bytes.bytes[i]),
                                                    (uint8_t *)list->items + list->count);
    return true;
}
