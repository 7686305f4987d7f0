// The inside of a tokenizer.
#pragma once

#include "format/gguf_metadata.h"
#include "text/added.h"
#include "text/stages.h"
#include "text/stream.h"
#include "treadle/tokenizer.h"

enum { BYTE_VOCABULARY = TD_FEWEST_TOKENS };

#define END_TOKEN "<|endoftext|>"

// Where a text can be cut so that its parts give the ids of the whole. cuts.c has the rules.
typedef struct cut_rules {
    bool before_space, after_line;
    bool not_after[BYTE_COUNT];
} cut_rules;

// What the decoder drops from the start of a text.
typedef enum opening { KEEP_SPACES, DROP_ONE_SPACE, DROP_FIRST_TOKENS_SPACES } opening;

struct td_tokenizer {
    _Atomic int64_t references;
    char *description; // its tokenizer.json, less the vocabulary and the merges

    added_tokens raw_added, normalised_added;
    bool added_look_around; // some of them strip space, or must be whole words
    stages stages;
    bpe bpe;
    id_list before, after; // what the post-processor puts around a text
    opening opening;

    int32_t start, end;
    bool bytewise; // each byte is a token, whatever is around it
    cut_rules cuts;
};

// Making one: begin, fill in the tokens and merges of its `bpe`, and finish with the rest of a
// tokenizer.json. Finishing destroys the tokenizer after a failure. Both accept a failed context.
td_tokenizer *tokenizer_begin(td_context *c);
td_tokenizer *tokenizer_finish(td_context *c, td_tokenizer *tokenizer, json description);

// Begins and finishes one that splits as GPT-2 does. Its tokens are the 256 bytes, one for each merge, and
// last END_TOKEN.
td_tokenizer *tokenizer_of_merges(td_context *c, const merge *merges, size_t count);

// Parts of descriptions.
void describe_byte_level(json stage, bool splits);
void describe_added_token(json list, int32_t id, span content, bool special);
void json_put_span(json parent, const char *key, span text);

// Parts of tokenizer_finish.
void decoder_read(td_tokenizer *tokenizer, json decoder);
void cuts_choose(td_tokenizer *tokenizer, json added);

// Another reference, which td_tokenizer_destroy gives up. Accepts NULL.
td_tokenizer *tokenizer_retain(const td_tokenizer *tokenizer);

// The tokenizer in the text of a tokenizer.json. `config` is its tokenizer_config.json, and may be absent.
td_tokenizer *tokenizer_from_json(td_context *c, const char *source, span text, json config);

// The documents tokenizer.json and tokenizer_config.json, which json_release frees.
json tokenizer_to_json(failure *f, const td_tokenizer *tokenizer);
json tokenizer_config_json(failure *f, const td_tokenizer *tokenizer, int64_t context);

// To and from the keys "tokenizer.ggml.*". The list of tokens is padded to `vocabulary`. A pipeline that GGUF
// has no way to say is refused.
td_tokenizer *tokenizer_from_gguf(td_context *c, const gguf_metadata *metadata);
void tokenizer_to_gguf(failure *f, gguf_metadata *m, const td_tokenizer *tokenizer, int64_t vocabulary);

// Whether two tokenizers give each id the same bytes.
bool tokenizers_agree(const td_tokenizer *a, const td_tokenizer *b);

// The id of any token of that spelling, or NO_TOKEN.
int32_t tokenizer_find(const td_tokenizer *tokenizer, span spelling);

// Adds a token's text to a stream. `opens` says that no text has come before it.
void text_stream_add_token(failure *f, text_stream *s, const td_tokenizer *tokenizer, int32_t id, bool opens);
