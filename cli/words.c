// Texts, paths and the environment.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

path_text path_format(const char *format, ...) {
    path_text path;
    va_list list;
    va_start(list, format);
    if ((size_t)vsnprintf(path.text, sizeof path.text, format, list) >= sizeof path.text) path.text[0] = 0;
    va_end(list);
    return path;
}

const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool environment_flag(const char *name) {
    const char *value = environment(name);
    return value && (!strcmp(value, "1") || !strcasecmp(value, "true") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "on"));
}
