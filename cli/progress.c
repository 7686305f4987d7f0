// Standard error: notes, and progress as a live bar or as plain lines.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "terminal.h"

static const double SECONDS_BETWEEN_BARS = 0.1, SECONDS_BETWEEN_LINES = 5;
enum { LEAST_BAR_COLUMNS = 8, MOST_BAR_COLUMNS = 24, PERCENT_COLUMNS = sizeof "100%  " - 1 };

#define CLEAR_LINE "\r\033[K"

static struct {
    bool visible;  // the bar is on the screen, with the cursor at its end
    bool complete; // the last one shown was at fraction 1
    double next_seconds;
} progress;

static bool is_live(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static bool wants_colour(void) {
    return !environment("NO_COLOR");
}

// The last column stays empty, since writing there wraps the line on some terminals.
static int usable_columns(void) {
    struct winsize size;
    return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

// The words matter more than the bar, which takes the room that they leave.
static void draw_bar(double fraction, const char *words) {
    int columns = usable_columns(), room = columns - PERCENT_COLUMNS - text_width(words) - (int)strlen("[] ");
    char bar[MOST_BAR_COLUMNS + 32] = "";
    if (room >= LEAST_BAR_COLUMNS) {
        int length = room < MOST_BAR_COLUMNS ? room : MOST_BAR_COLUMNS, filled = (int)(fraction * length);
        char cells[MOST_BAR_COLUMNS];
        for (int i = 0; i < length; i++)
            cells[i] = i < filled ? '=' : i == filled ? '>' : ' ';
        bool colour = wants_colour();
        snprintf(bar, sizeof bar, "[%s%.*s%s] ", colour ? "\033[36m" : "", length, cells,
                 colour ? "\033[0m" : "");
    }
    if (columns < PERCENT_COLUMNS) return;
    fprintf(stderr, "\r%s%3d%%  %.*s\033[K", bar, (int)(fraction * 100),
            (int)text_fitting(words, columns - PERCENT_COLUMNS), words);
    progress.visible = true;
}

void progress_show(double fraction, const char *format, ...) {
    fraction = fmin(fmax(fraction, 0), 1);
    double now = seconds_now();
    bool completes = fraction == 1 && !progress.complete;
    if (now < progress.next_seconds && !completes) return;
    bool live = is_live();
    progress.next_seconds = now + (live ? SECONDS_BETWEEN_BARS : SECONDS_BETWEEN_LINES);
    progress.complete = fraction == 1;

    // Not on the heap: running out of memory here would end the process in the middle of its work.
    char text[512], words[PRINTABLE_GROWTH * sizeof text];
    va_list list;
    va_start(list, format);
    vsnprintf(text, sizeof text, format, list);
    va_end(list);
    printable_into(words, text);
    if (live)
        draw_bar(fraction, words);
    else
        fprintf(stderr, "%3d%%  %s\n", (int)(fraction * 100), words);
}

void progress_of_reading(int64_t bytes, double started) {
    if (seconds_now() - started > 1) progress_show(0, "reading: %s", human_bytes((double)bytes).text);
}

void progress_hide(void) {
    if (!progress.visible) return;
    fputs(CLEAR_LINE, stderr);
    progress.visible = false;
    progress.next_seconds = 0;
}

void progress_end(void) {
    progress_hide();
    progress.complete = false;
    progress.next_seconds = 0;
}

void note(const char *format, ...) {
    va_list list;
    va_start(list, format);
    char *text = format_text(format, list), *line = printable(text);
    va_end(list);
    progress_hide();
    fprintf(stderr, "%s\n", line);
    free(line);
    free(text);
}
