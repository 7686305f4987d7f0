// The split patterns of the common tokenizers, matched by hand. Their matches cover a text with no gaps.
#pragma once

#include "text/unicode.h"

#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PATTERN_WITH_NUMBERS(numbers)                                                                        \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" numbers                                    \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LLAMA3_PATTERN PATTERN_WITH_NUMBERS("\\p{N}{1,3}")
#define QWEN2_PATTERN PATTERN_WITH_NUMBERS("\\p{N}")

// DeepSeek-V3 splits by these three in turn. They are left to PCRE2.
#define DEEPSEEK3_NUMBERS "\\p{N}{1,3}"
#define DEEPSEEK3_SCRIPTS "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
#define DEEPSEEK3_WORDS                                                                                      \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"        \
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"

// SentencePiece's sign for a space, U+2581.
#define SPACE_MARK "\xe2\x96\x81"

enum { WORD_BATCH = 256 };

// Finds the next words of a text, from the one that begins at bounds[0], which is before its end. Word i ends
// at bounds[i + 1]. Returns their number, from 1 to WORD_BATCH.
typedef size_t word_finder(span text, size_t *bounds);

word_finder find_gpt2_words, find_llama3_words, find_qwen2_words;

// Each word is a run of SPACE_MARK and what follows it up to the next.
word_finder find_marked_words;
