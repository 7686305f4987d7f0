// The hand-matched split patterns, and what is read from the syntax of others, against PCRE2.
#include "text/pattern.h"

#include <utf8proc.h>

#include "base/numbers.h"
#include "support.h"
#include "text/gguf_splitters.h"

static const struct {
    const char *expression;
    word_finder *find;
} patterns[] = {
    {GPT2_PATTERN, find_gpt2_words},
    {LLAMA3_PATTERN, find_llama3_words},
    {QWEN2_PATTERN, find_qwen2_words},
};

// The text is copied so that the sanitizer sees a read past its end.
static void assert_same_words(const pattern *p, word_finder *find, const byte_list *list) {
    failure f = {0};
    char *copy = allocate_copy(&f, list->items, list->count);
    span text = {copy, list->count};
    match_memory *memory = NULL;
    search s = {text};
    size_t bounds[WORD_BATCH + 1] = {0};
    for (size_t count; bounds[0] < text.length; bounds[0] = bounds[count]) {
        count = find(text, bounds);
        for (size_t i = 0; i < count; i++)
            if (!pattern_next(&f, p, &memory, &s) || s.start != bounds[i] || s.end != bounds[i + 1])
                fail_msg("\"%.*s\" is not PCRE2's word", (int)(bounds[i + 1] - bounds[i]),
                         text.bytes + bounds[i]);
    }
    match_memory_free(memory);
    td_free(copy);
}

static void seeded_texts_split_as_pcre2_splits_them(void **state) {
    (void)state;
    static const char *const ascii[] = {" ",  " ",  " ",  "\n", "\r", "\t",   "\v", "\x1c", "'",  "'",  "s",
                                        "t",  "re", "ve", "ll", "l",  "m",    "d",  "S",    "LL", "rE", "1",
                                        "23", "!",  "@",  "[",  "`",  "word", "{",  "/",    ":"};
    static const char *const others[] = {"é",      "ſ", "\u0301", "\u00a0", "\xc2\x85", "\u2028",
                                         "\u3000", "²", "٣",      "日",     "😀",        "’"};
    failure f = {0};
    byte_list text = {0};
    for (size_t k = 0; k < LENGTH(patterns); k++) {
        pattern p = pattern_of_regex((json){&f}, span_of(patterns[k].expression));
        for (int trial = 0; trial < 1500; trial++, text.count = 0) {
            for (int64_t left = 1 + noise_below(trial % 50 ? 120 : 2000); left > 0; left--) {
                bool is_ascii = noise_below(trial % 2 ? 60 : 4);
                const char *piece =
                    is_ascii ? ascii[noise_below(LENGTH(ascii))] : others[noise_below(LENGTH(others))];
                for (int64_t repeats = noise_below(100) ? 1 : 70; repeats > 0; repeats--)
                    append_bytes(&f, &text, span_of(piece));
            }
            assert_same_words(&p, patterns[k].find, &text);
        }
        pattern_free(&p);
    }
    td_free(text.items);
}

// Of those that both libraries know, but for U+180E, which PCRE2 still takes for a space.
static void each_character_has_the_class_that_pcre2_gives_it(void **state) {
    (void)state;
    failure f = {0};
    match_memory *memory = NULL;
    const char *expressions[] = {[CLASS_OTHER] = "\\p{Cn}",
                                 [CLASS_LETTER] = "\\p{L}",
                                 [CLASS_NUMBER] = "\\p{N}",
                                 [CLASS_SPACE] = "\\s"};
    pattern classes[LENGTH(expressions)];
    for (size_t k = 0; k < LENGTH(classes); k++)
        classes[k] = pattern_of_regex((json){&f}, span_of(expressions[k]));
    for (int32_t point = 0; point < 0x20000; point++) {
        if (point == 0x180e || !utf8proc_codepoint_valid(point) ||
            utf8proc_category(point) == UTF8PROC_CATEGORY_CN)
            continue;
        char bytes[4];
        span text = {bytes, (size_t)utf8proc_encode_char(point, (uint8_t *)bytes)};
        assert_int_equal(character_at(bytes).point, point);
        if (pattern_next(&f, &classes[CLASS_OTHER], &memory, &(search){text})) continue;
        for (character_class k = CLASS_LETTER; k <= CLASS_SPACE; k++)
            assert_int_equal(pattern_next(&f, &classes[k], &memory, &(search){text}), class_of(point) == k);
    }
    for (size_t k = 0; k < LENGTH(classes); k++)
        pattern_free(&classes[k]);
    match_memory_free(memory);
}

static gap_conduct conduct_of(const char *expression) {
    failure f = {0};
    pattern p = pattern_of_regex((json){&f, .source = ""}, span_of(expression));
    gap_conduct conduct = pattern_at_gaps(&f, &p);
    pattern_free(&p);
    return conduct;
}

static void published_patterns_are_seen_to_split_at_gaps(void **state) {
    (void)state;
    assert_int_equal(conduct_of(LLAMA3_PATTERN), SPLITS_AT_GAPS);
    assert_int_equal(conduct_of(DEEPSEEK3_WORDS), SPLITS_AT_GAPS);
    assert_int_equal(conduct_of(stages_named("tekken")->patterns[0]), SPLITS_AT_GAPS);
    assert_int_equal(conduct_of("\\s?\\p{L}++|\\s+$"), STOPS_AT_GAPS);
    assert_int_equal(conduct_of("\\p{L}+(?: \\p{L}+)*|\\s+"), MAY_CROSS_GAPS);
}

// Marks where each match starts and ends.
static uint64_t match_marks(const pattern *p, span text, size_t start, size_t end) {
    uint64_t marks = 0;
    match_memory *memory = NULL;
    for (search s = {span_part(text, start, end)}; pattern_next(&(failure){0}, p, &memory, &s);)
        marks |= (uint64_t)1 << (start + s.start) | (uint64_t)1 << (start + s.end + (s.end > s.start) * 32);
    match_memory_free(memory);
    return marks;
}

static void what_is_seen_to_stop_at_gaps_does(void **state) {
    (void)state;
    static const char *const parts[] = {"a",    "b",    " ",     "\\s", "\\S", ".",   "[^a]",    "[ab]",
                                        "[] ]", "\\ ",  "\\x20", "+",   "*",   "?",   "{2}",     "|",
                                        "|",    "\\s+", "$",     "^",   "(",   "(?:", ")",       ")",
                                        "(?=",  "(?<=", "\\z",   "\\1", "\\Q", "\\E", "(?!\\S)", "\\p{L}"};
    int seen = 0;
    for (int trial = 0; trial < 3000; trial++) {
        char expression[64] = "", *end = expression, bytes[12];
        for (int64_t left = 1 + noise_below(5); left > 0; left--)
            end = stpcpy(end, parts[noise_below(LENGTH(parts))]);
        failure f = {0};
        pattern p = pattern_of_regex((json){&f, .source = ""}, span_of(expression));
        gap_conduct conduct = pattern_at_gaps(&f, &p);
        seen += conduct != MAY_CROSS_GAPS;
        for (int round = 0; conduct != MAY_CROSS_GAPS && round < 10; round++) {
            for (size_t i = 0; i < sizeof bytes; i++)
                bytes[i] = (i == 5 || i == 7 ? "abab" : i == 6 ? "    " : "ab \n")[noise_below(4)];
            span text = {bytes, sizeof bytes};
            uint64_t whole = match_marks(&p, text, 0, sizeof bytes),
                     gap = conduct == SPLITS_AT_GAPS ? 0 : 1 << 6;
            if ((whole | gap) !=
                    (match_marks(&p, text, 0, 6) | match_marks(&p, text, 6, sizeof bytes) | gap) ||
                !((whole | gap) >> 6 & 1))
                fail_msg("%s crosses the gap in \"%.12s\"", expression, bytes);
        }
        pattern_free(&p);
    }
    assert_true(seen > 300);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_patterns_are_seen_to_split_at_gaps),
        CONTEXT_TEST(what_is_seen_to_stop_at_gaps_does),
        CONTEXT_TEST(seeded_texts_split_as_pcre2_splits_them),
        CONTEXT_TEST(each_character_has_the_class_that_pcre2_gives_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
