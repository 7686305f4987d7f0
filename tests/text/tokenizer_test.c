// The byte tokenizer.
#include <string.h>

#include "support.h"
#include "treadle/tokenizer.h"

static const char text[] = "é<\0<|endoftext|><|end";

enum { LENGTH = sizeof text - 1 };

static void the_end_token_is_read_unless_the_text_is_literal(void **state) {
    td_context *c = *state;
    td_tokenizer *bytes = td_tokenizer_bytes(c);
    for (int literal = 0; literal < 2; literal++) {
        size_t count, length;
        int32_t *ids = td_tokenize(c, bytes, text, LENGTH, &count, (td_tokenize_options){literal});
        assert_int_equal(count, literal ? LENGTH : 10);
        assert_memory_equal(ids, ((int32_t[]){0xc3, 0xa9, '<', 0, literal ? '<' : 256}), 5 * sizeof *ids);
        char *back = td_detokenize(c, bytes, ids, count, &length);
        assert_int_equal(length, LENGTH);
        assert_memory_equal(back, text, sizeof text);
        td_free(back);
        td_free(ids);
    }
    td_tokenizer_destroy(bytes);
}

static void a_stream_is_never_cut_inside_the_end_token(void **state) {
    td_tokenizer *bytes = td_tokenizer_bytes(*state);
    for (size_t length = 4; length < 17; length++)
        assert_int_equal(td_tokenizer_settled(bytes, text, length), 4);
    assert_int_equal(td_tokenizer_settled(bytes, text, 17), 17);
    td_tokenizer_destroy(bytes);
}

static void unknown_ids_have_no_text_and_broken_characters_are_replaced(void **state) {
    td_context *c = *state;
    td_tokenizer *bytes = td_tokenizer_bytes(c);
    char *back = td_detokenize(c, bytes, (int32_t[]){'a', 300, -1, 0xc0, 0x80, 'b', 0xf0, 0x9f}, 8, NULL);
    assert_string_equal(back, "a\uFFFD\uFFFDb\uFFFD");
    td_free(back);
    td_tokenize(c, bytes, NULL, 1, &(size_t){0}, (td_tokenize_options){0});
    assert_refused(c, "tokenize: text is NULL");
    td_tokenizer_destroy(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_end_token_is_read_unless_the_text_is_literal),
        CONTEXT_TEST(a_stream_is_never_cut_inside_the_end_token),
        CONTEXT_TEST(unknown_ids_have_no_text_and_broken_characters_are_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
