// Sizes, counts, shapes and times as people read them.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "cli.h"

// Three significant digits, in the largest of five units, each a thousand of the last, that the amount
// reaches.
static human in_units(double amount, const char *const units[5]) {
    int unit = 0;
    for (; unit < 4 && amount >= 999.5; unit++)
        amount /= 1000;
    int decimals = unit == 0 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;
    human h;
    snprintf(h.text, sizeof h.text, "%.*f%s", decimals, amount, units[unit]);
    return h;
}

human human_bytes(double bytes) {
    return in_units(bytes, (const char *[]){" B", " kB", " MB", " GB", " TB"});
}

human human_count(double count) {
    return in_units(count, (const char *[]){"", "k", "M", "B", "T"});
}

human human_seconds(double seconds) {
    human h = {"?"};
    if (!(seconds >= 0 && seconds < 1e12)) return h;
    long long whole = llround(seconds), minutes = whole / 60, hours = minutes / 60;
    if (seconds < 9.95)
        snprintf(h.text, sizeof h.text, "%.1fs", seconds);
    else if (minutes == 0)
        snprintf(h.text, sizeof h.text, "%llds", whole);
    else if (hours == 0)
        snprintf(h.text, sizeof h.text, "%lldm %02llds", minutes, whole % 60);
    else if (hours < 48)
        snprintf(h.text, sizeof h.text, "%lldh %02lldm", hours, minutes % 60);
    else
        snprintf(h.text, sizeof h.text, "%lldd %02lldh", hours / 24, hours % 24);
    return h;
}

shape_text describe_shape(td_shape shape) {
    shape_text t = {"["};
    char *end = t.text + 1;
    for (int axis = 0; axis < shape.rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape.sizes[axis]);
    *end = ']';
    return t;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
