// The kernels' sources, which are embedded when Treadle is built.
#pragma once

#include "base/failure.h"

typedef struct embedded_file {
    const char *name, *text;
} embedded_file;

// Ends with an entry that has no name.
extern const embedded_file embedded_files[];

// What a compiler is given for `text`: the host's constants, a vendor's prelude, the common one, and `text`
// with the files that it includes put in place. It is yours to td_free.
char *source_assemble(failure *f, const char *prelude, const char *text);

// Writes the `text` that includes FILE.cl after defining `words`, "A=1 B=2", which it overwrites.
enum { SOURCE_DEFINES_BYTES = 512, SOURCE_CALL_BYTES = 8 * SOURCE_DEFINES_BYTES };
void source_with_defines(char *text, const char *file, char *words);
