// Prints the instruction sets that this processor can run, one a line, so that the tests can visit each.
#include <stdio.h>
#include <string.h>

#include "treadle/context.h"

int main(void) {
    static const char lead[] = "choose from ";
    td_context *c = td_context_create((td_context_options){.isa = "?"});
    const char *list = strstr(td_error_message(c), lead);
    if (list) {
        for (const char *next = list + strlen(lead); *next; next++)
            if (*next != ' ') putchar(*next == ',' ? '\n' : *next);
        putchar('\n');
    } else {
        fprintf(stderr, "no list of instruction sets in \"%s\"\n", td_error_message(c));
    }
    td_context_destroy(c);
    return list ? 0 : 1;
}
