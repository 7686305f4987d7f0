// The inside of a tokenizer.
#pragma once

#include "format/json.h"
#include "treadle/tokenizer.h"

enum { BYTE_END_ID = 256, BYTE_VOCABULARY = 257 };

#define END_TOKEN "<|endoftext|>"

// Another reference, which td_tokenizer_destroy gives up. Accepts NULL.
td_tokenizer *tokenizer_retain(const td_tokenizer *tokenizer);

// The tokenizer that a tokenizer.json describes.
td_tokenizer *tokenizer_from_json(td_context *c, json root);

// The documents tokenizer.json and tokenizer_config.json, which json_release frees.
json tokenizer_to_json(failure *f, const td_tokenizer *tokenizer);
json tokenizer_config_json(failure *f, const td_tokenizer *tokenizer, int64_t context);
