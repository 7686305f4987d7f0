// The names that llama.cpp has for the stages of published tokenizers.
#include "text/gguf_splitters.h"

#include "base/numbers.h"

// The characters that DeepSeek's first tokenizers split by.
#define CASED_LETTERS                                                                                        \
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af"             \
    "\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5"        \
    "\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba"            \
    "\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45"            \
    "\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe"              \
    "\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102"      \
    "\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"               \
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3"        \
    "\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06"            \
    "\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3"                      \
    "\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df"                   \
    "\U0001e900-\U0001e943"
#define EASTERN_SCRIPTS "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"

#define NOT_WORD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define TEKKEN_PATTERN                                                                                       \
    NOT_WORD UPPER "*" LOWER "+|" NOT_WORD UPPER "+" LOWER                                                   \
                   "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const named_stages known[] = {
    {{"gpt-2", "phi-2", "mellum", "trillion", "a.x-4.0"}, {GPT2_PATTERN}},
    {{"olmo", "mpt"}, {GPT2_PATTERN}, .composes = true},
    {{"smollm", "starcoder", "refact", "minerva-7b"}, {EACH_DIGIT, GPT2_PATTERN}},
    {{"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"},
     {LLAMA3_PATTERN},
     .ignore_merges = true,
     .adds_start = true},
    {{"smaug-bpe", "dbrx"}, {LLAMA3_PATTERN}},
    {{"qwen2", "deepseek-r1-qwen"}, {QWEN2_PATTERN}, .composes = true},
    {{"stablelm2", "megrez", "kormo"}, {QWEN2_PATTERN}},
    {{"tekken", "pixtral"}, {TEKKEN_PATTERN}, .ignore_merges = true, .adds_start = true},
    {{"deepseek-v3"}, {DEEPSEEK3_NUMBERS, DEEPSEEK3_SCRIPTS, DEEPSEEK3_WORDS}},
    {{"deepseek-coder"}, {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", EASTERN_SCRIPTS, EACH_DIGIT}},
    {{"deepseek-llm"},
     {"[\r\n]", "\\s?[" CASED_LETTERS "]+",
      "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+", "\\s+$", EASTERN_SCRIPTS,
      EACH_DIGIT}},
};

const named_stages *stages_named(const char *name) {
    for (size_t i = 0; i < LENGTH(known); i++)
        for (const char *const *other = known[i].names; *other; other++)
            if (strcmp(name, *other) == 0) return &known[i];
    return NULL;
}

static bool isolates(const splitter *s, const char *expression) {
    if (!expression || s->prefix != PREFIX_NEVER || s->mark[0] != ' ') return false;
    if (s->find_words == find_gpt2_words) return strcmp(expression, GPT2_PATTERN) == 0;
    return (s->find_words || s->behaviour == ISOLATED) &&
           (s->pattern.accepts == is_number ? strcmp(expression, EACH_DIGIT) == 0
                                            : pattern_is(&s->pattern, false, expression));
}

const named_stages *stages_like(const stages *all, bool ignore_merges) {
    const normaliser *first = &all->normalisers[0];
    bool composes =
        all->normaliser_count == 1 && first->kind == UNICODE_FORM && first->composed && !first->compatible;
    if (all->normaliser_count > composes || all->splitter_count > MOST_PATTERNS) return NULL;
    for (const named_stages *k = known; k < known + LENGTH(known); k++) {
        bool same =
            k->composes == composes && k->ignore_merges == ignore_merges && !k->patterns[all->splitter_count];
        for (int i = 0; same && i < all->splitter_count; i++)
            same = isolates(&all->splitters[i], k->patterns[i]);
        if (same) return k;
    }
    return NULL;
}
