// Pipelines from C: their options, pieces, GGUF, and running out of memory. test_pipelines.py has their ids.
#include "tensor/context.h"
#include "text/tokenizer.h"

#include "base/numbers.h"
#include "support.h"

#define MARK SPACE_MARK
#define START_TEMPLATE                                                                                       \
    "'post_processor': {'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': '<s>'}}, "          \
    "{'Sequence': {}}],"                                                                                     \
    "'special_tokens': {'<s>': {'ids': [1]}}},"

static const char SENTENCEPIECE[] =
    "{'added_tokens': [{'content': '<unk>', 'special': true}, {'content': '<s>', 'special': true},"
    "{'content': '</s>', 'special': true}, {'content': '[b]', 'normalized': false}]," START_TEMPLATE
    "'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '" MARK "'},"
    "{'type': 'Replace', 'pattern': {'String': ' '}, 'content': '" MARK "'}]},"
    "'decoder': {'type': 'Metaspace', 'replacement': '" MARK "'},"
    "'model': {'unk_token': '<unk>', 'byte_fallback': true, 'fuse_unk': true,"
    "'vocab': {'<unk>': 0, '<s>': 1, '</s>': 2, '<0x0A>': 3, '" MARK "': 4, 'a': 5, 'b': 6, '" MARK
    "a': 7, 'ab': 8,"
    "'c': 9}, 'merges': [['a', 'b'], ['" MARK "', 'a']]}}";

static const char MANY_STAGES[] =
    "{'added_tokens': [{'content': 'B', 'lstrip': true}],"
    "'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFKC'}, {'type': 'Lowercase'}, {'type': "
    "'Strip',"
    "'strip_left': true, 'strip_right': true}]},"
    "'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', 'pattern': {'Regex': "
    "'a+|\\\\n'}},"
    "{'type': 'Metaspace', 'replacement': '_'}, {'type': 'ByteLevel'}]},"
    "'model': {'ignore_merges': true, 'vocab': {'a': 0, 'aa': 1, '_': 2}, 'merges': ['a a']}}";

#define LONG_WORD "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab"

static const char TEXT[] =
    "a ab\nba  a<s> b [b] a é b\n\na ﷺ a</s>b ababababab " LONG_WORD " b <|endoftext|> a ";

static td_tokenizer *parsed(td_context *c, const char *description) {
    char text[2048];
    for (size_t i = 0; i <= strlen(description); i++)
        text[i] = description[i] == '\'' ? '"' : description[i];
    return tokenizer_from_json(c, "test.json", span_of(text), (json){&c->failure});
}

static td_tokenizer *of_kind(td_context *c, int kind) {
    return kind == 0   ? parsed(c, SENTENCEPIECE)
           : kind == 1 ? td_tokenizer_from_text(c, TEXT, strlen(TEXT), 270)
                       : td_tokenizer_bytes(c);
}

static void assert_ids(td_context *c, const td_tokenizer *t, span text, td_tokenize_options options,
                       const int32_t *expected, size_t length) {
    size_t count;
    int32_t *ids = td_tokenize(c, t, text.bytes, text.length, &count, options);
    assert_ok(c);
    assert_int_equal(count, length);
    assert_memory_equal(ids, expected, count * sizeof *ids);
    td_free(ids);
}

static void options_leave_out_the_start_token_and_special_tokens(void **state) {
    td_context *c = *state;
    td_tokenizer *t = parsed(c, SENTENCEPIECE);
    assert_ids(c, t, span_of("a</s>[b]"), (td_tokenize_options){0}, TD_LIST(int32_t, 1, 7, 2, 10));
    assert_ids(c, t, span_of("a</s>[b]"), (td_tokenize_options){.literal = true},
               TD_LIST(int32_t, 1, 7, 0, 10));
    assert_ids(c, t, span_of("<s>a"), (td_tokenize_options){.bare = true}, TD_LIST(int32_t, 1, 7));
    assert_int_equal(td_tokenizer_start(t), 1);
    assert_int_equal(td_tokenizer_end(t), 2);
    td_tokenize(c, t, "a\xe2\x96", 3, &(size_t){0}, (td_tokenize_options){0});
    assert_refused(c, "not UTF-8 at byte offset 1");
    td_tokenizer_destroy(t);
}

static void what_is_settled_can_be_encoded_apart(void **state) {
    td_context *c = *state;
    span text = span_of(TEXT);
    for (int kind = 0; kind < 3; kind++) {
        td_tokenizer *t = of_kind(c, kind);
        size_t count, first_count, cut = 0;
        int32_t *whole = td_tokenize(c, t, TEXT, text.length, &count, (td_tokenize_options){0});
        for (size_t seen = 0; seen <= text.length; seen++) {
            if (!(cut = td_tokenizer_settled(t, TEXT, seen))) continue;
            int32_t *first =
                td_tokenize(c, t, TEXT, cut, &first_count, (td_tokenize_options){.unfinished = true});
            assert_memory_equal(first, whole, first_count * sizeof *first);
            assert_ids(c, t, span_part(text, cut, text.length), (td_tokenize_options){.continued = true},
                       whole + first_count, count - first_count);
            td_free(first);
        }
        assert_true(cut > text.length / 2);
        td_free(whole);
        td_tokenizer_destroy(t);
    }
}

// More different words than the cache holds, and then the first ones again.
static void a_full_cache_starts_again(void **state) {
    (void)state;
    enum { WORDS = 270000, LETTERS = 4, AGAIN = 1000 };
    td_context *c = td_context_create((td_context_options){.threads = 1});
    td_tokenizer *t = td_tokenizer_from_text(c, "a b", 3, 258);
    byte_list text = {0};
    for (int word = 0; word < WORDS + AGAIN; word++)
        for (int i = 0, rest = word % WORDS; i <= LETTERS; rest /= i++ ? 26 : 1)
            (void)LIST_PUSH(&c->failure, text, i ? (char)('a' + rest % 26) : ' ');
    size_t count, length;
    int32_t *ids = td_tokenize(c, t, text.items, text.count, &count, (td_tokenize_options){0});
    char *back = td_detokenize(c, t, ids, count, &length);
    assert_true(count < text.count && span_equals((span){back, length}, span_of_list(&text)));
    td_free(back);
    td_free(ids);
    td_free(text.items);
    td_tokenizer_destroy(t);
    td_context_destroy(c);
}

// To GGUF, from it, to tokenizer.json and from that.
static td_tokenizer *converted(td_context *c, const td_tokenizer *t) {
    gguf_metadata m = {"test.gguf"};
    if (t) tokenizer_to_gguf(&c->failure, &m, t, 300);
    td_tokenizer *imported = tokenizer_from_gguf(c, &m);
    json root = imported ? tokenizer_to_json(&c->failure, imported) : (json){&c->failure};
    char *text = json_format(root);
    td_tokenizer *result =
        text ? tokenizer_from_json(c, "test.json", span_of(text), (json){&c->failure}) : NULL;
    td_free(text);
    json_release(root);
    td_tokenizer_destroy(imported);
    gguf_metadata_free(&m);
    return result;
}

static void ids_survive_gguf(void **state) {
    td_context *c = *state;
    for (int kind = 0; kind < 3; kind++) {
        td_tokenizer *t = of_kind(c, kind), *back = converted(c, t);
        size_t count;
        int32_t *ids = td_tokenize(c, t, TEXT, sizeof TEXT, &count, (td_tokenize_options){0});
        assert_ids(c, back, (span){TEXT, sizeof TEXT}, (td_tokenize_options){0}, ids, count);
        assert_int_equal(td_tokenizer_size(back), td_tokenizer_size(t));
        assert_int_equal(td_tokenizer_end(back), td_tokenizer_end(t));
        td_free(ids);
        td_tokenizer_destroy(back);
        td_tokenizer_destroy(t);
    }
    td_tokenizer *t = parsed(c, MANY_STAGES);
    assert_null(converted(c, t));
    assert_refused(c, "GGUF cannot hold this tokenizer");
    td_tokenizer_destroy(t);
}

static void faults_in_gguf_metadata_are_named(void **state) {
    td_context *c = *state;
    static const struct {
        const char *key, *text;
        bool in_array;
        const char *words;
    } faults[] = {
        {"tokenizer.ggml.model", "bert", false, "is bert, which Treadle lacks"},
        {"tokenizer.ggml.pre", "novel", false, "\"tokenizer.ggml.pre\" is novel"},
        {"tokenizer.ggml.eos_token_id", "2", false, "eos_token_id"},
        {"tokenizer.ggml.merges", "a b", true, "at item 0 is not two tokens that make a third"},
        {"tokenizer.ggml.tokens", "a", true, "has 257 items for 1 tokens"},
    };
    td_tokenizer *bytes = td_tokenizer_bytes(c);
    for (size_t i = 0; i < LENGTH(faults); i++) {
        gguf_metadata m = {"test.gguf"};
        tokenizer_to_gguf(&c->failure, &m, bytes, 257);
        if (faults[i].in_array) gguf_put_array(&c->failure, &m, faults[i].key, GGUF_TEXT);
        gguf_put_text(&c->failure, &m, faults[i].in_array ? NULL : faults[i].key, faults[i].text);
        assert_null(tokenizer_from_gguf(c, &m));
        assert_refused(c, faults[i].words);
        gguf_metadata_free(&m);
    }
    td_tokenizer_destroy(bytes);
}

static void use_tokenizer(td_context *c, void *kind) {
    if (!c) return;
    bool converts = *(int *)kind < 2;
    td_tokenizer *t = converts ? of_kind(c, *(int *)kind) : parsed(c, MANY_STAGES);
    size_t count;
    int32_t *ids = td_tokenize(c, t, TEXT, strlen(TEXT), &count, (td_tokenize_options){0});
    td_free(td_detokenize(c, t, ids, count, NULL));
    td_free(ids);
    if (converts) td_tokenizer_destroy(converted(c, t));
    td_tokenizer_destroy(t);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (int kind = 0; kind < 3; kind++)
        assert_survives_failed_allocations(use_tokenizer, &kind);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(options_leave_out_the_start_token_and_special_tokens),
        CONTEXT_TEST(what_is_settled_can_be_encoded_apart),
        cmocka_unit_test(a_full_cache_starts_again),
        CONTEXT_TEST(ids_survive_gguf),
        CONTEXT_TEST(faults_in_gguf_metadata_are_named),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
