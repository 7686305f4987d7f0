// What reading and writing a tokenizer in GGUF share.
//
// GGUF does not describe a byte-level tokenizer's stages. It gives them a name, "tokenizer.ggml.pre".
#pragma once

#include "text/stages.h"

enum { MOST_NAMES = 6, MOST_PATTERNS = 6 };

#define EACH_DIGIT "\\p{N}"

typedef struct named_stages {
    const char *names[MOST_NAMES + 1];       // the first is the one that we write
    const char *patterns[MOST_PATTERNS + 1]; // each isolates its matches in turn
    bool composes;                           // NFC comes first
    bool ignore_merges;
    bool adds_start; // unless the file says otherwise
} named_stages;

// NULL if there are none.
const named_stages *stages_named(const char *name);
const named_stages *stages_like(const stages *all, bool ignore_merges);

#define KEY(name) "tokenizer.ggml." name

// The types of tokens, by the format's own numbers.
enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };
