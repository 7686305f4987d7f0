// The C locale is chosen for the calling thread alone, and only for the call.
#include "base/text.h"

#include <float.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

// Linux's C libraries hand out the C locale without allocating, so this cannot fail.
static locale_t enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

int text_format(char *text, size_t size, const char *format, va_list arguments) {
    locale_t previous = enter_c_locale();
    int length = vsnprintf(text, size, format, arguments);
    leave_c_locale(previous);
    return length;
}

number_text number_text_of(double value) {
    number_text t;
    locale_t previous = enter_c_locale();
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(t.text, sizeof t.text, "%.*g", digits, value);
        if (strtod(t.text, NULL) == value) break;
    }
    leave_c_locale(previous);
    return t;
}

double number_of_text(const char *text, char **end) {
    locale_t previous = enter_c_locale();
    double value = strtod(text, end);
    leave_c_locale(previous);
    return value;
}

size_t utf8_valid_length(const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < size) {
        uint64_t words[2];
        if (size - at >= sizeof words) {
            memcpy(words, bytes + at, sizeof words);
            if (!((words[0] | words[1]) & 0x8080808080808080)) {
                at += sizeof words;
                continue;
            }
        }
        int32_t character;
        ptrdiff_t length =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (ptrdiff_t)(size - at), &character);
        if (length <= 0) break;
        at += (size_t)length;
    }
    return at;
}
