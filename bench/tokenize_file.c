// Treadle's side of bench/tokenizing.py: times one td_tokenize of a file, on one thread, and writes the ids.
// Usage: tokenize_file TOKENIZER TEXT IDS
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "treadle/treadle.h"

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    FILE *in = argc == 4 ? fopen(argv[2], "rb") : NULL, *out = in ? fopen(argv[3], "wb") : NULL;
    if (!out) {
        fputs("Usage: tokenize_file TOKENIZER TEXT IDS\n", stderr);
        return 2;
    }
    char *text = NULL;
    ssize_t length = getdelim(&text, &(size_t){0}, 0xff, in); // a byte that UTF-8 never has

    td_context *c = td_context_create((td_context_options){.threads = 1});
    td_tokenizer *tokenizer = td_tokenizer_load(c, argv[1]);
    size_t count;
    double start = now();
    int32_t *ids = td_tokenize(c, tokenizer, text, (size_t)length, &count, (td_tokenize_options){0});
    printf("%.9f\n", now() - start);
    bool done = ids && fwrite(ids, sizeof *ids, count, out) == count && fclose(out) == 0;
    if (!done) fprintf(stderr, "%s\n", ids ? "cannot write the ids" : td_error_message(c));
    td_free(ids);
    free(text);
    td_tokenizer_destroy(tokenizer);
    td_context_destroy(c);
    return !done;
}
