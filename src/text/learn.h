// Learning a byte-level BPE's merges from counted words.
#pragma once

#include "text/bpe.h"
#include "text/words.h"

typedef LIST(merge) merge_list;

// Up to `most` merges, each of the pair that is then the commonest. Tokens 0 to 255 are the bytes, and each
// merge makes the next. It frees `words` as soon as it can. The result's items are yours to td_free.
merge_list learn_merges(td_context *c, word_table *words, size_t most);
