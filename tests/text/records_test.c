// Records as people save them give the same messages, and a faulty one is named by its line.
#include "disk.h"
#include "text/records.h"

// Records in brief: "text", or "role:content|role:content", with a line each.
static struct {
    char text[4096];
    int64_t count, bytes, last_line;
    record_kind kind;
    size_t prompt_count;
} seen;

static void show(span text) {
    for (size_t i = 0, at = strlen(seen.text); i < text.length && at + 1 < sizeof seen.text; i++)
        seen.text[at++] = text.bytes[i] ? text.bytes[i] : '@';
}

static void take(td_context *c, const record *r, void *user) {
    (void)c, (void)user;
    show(r->text);
    seen.bytes += (int64_t)r->text.length;
    for (size_t i = 0; i < r->count; i++) {
        const td_message *m = &r->messages[i];
        show(span_of(i > 0 ? "|" : "")), show(span_of(m->role)), show(span_of(":"));
        show((span){m->content, m->length}), show(span_of(m->fields ? m->fields : ""));
    }
    show(span_of(r->variables ? r->variables : "")), show(span_of("\n"));
    seen.count++, seen.last_line = r->line, seen.kind = r->kind, seen.prompt_count = r->prompt_count;
}

static const char *read_path(td_context *c, const char *path, const char *columns) {
    memset(&seen, 0, sizeof seen);
    failure opening = {0};
    input *in = input_open(&opening, path);
    if (!in) td_fail(c, opening.status, "%s", opening.message);
    record_format format = records_format(c, in, columns);
    if (format != RECORDS_NONE) read_records(c, in, (record_reading){format, columns, take});
    input_close(in);
    return format == RECORDS_NONE ? "(text)" : seen.text;
}

static const char *read_as(td_context *c, const char *path, const char *content, const char *columns) {
    put_text_file(path, content);
    return read_path(c, path, columns);
}

#define assert_reads(path, content, columns, expected)                                                       \
    do {                                                                                                     \
        const char *got = read_as(*state, path, content, columns);                                           \
        assert_ok(*state);                                                                                   \
        assert_string_equal(got, expected);                                                                  \
    } while (0)
#define assert_fails(path, content, columns, words)                                                          \
    (read_as(*state, path, content, columns), assert_refused(*state, words))

#define EXCHANGE "system:S|user:Q|assistant:A\n"

static void every_form_gives_the_same_conversation(void **state) {
    const char *const forms[] = {
        "{'messages': [{'role': 'system', 'content': 'S'}, {'role': 'user', 'content': 'Q'},"
        " {'role': 'assistant', 'content': [{'type': 'text', 'text': 'A'}]}], 'prompt': 'unused'}",
        "{'conversations': [{'from': 'system', 'value': 'S'}, {'from': 'human', 'value': 'Q'},"
        " {'from': 'gpt', 'value': 'A'}]}",
        "{'system': 'S', 'conversations': [{'from': 'Human', 'value': 'Q'}, {'from': 'gpt', 'value': 'A'}]}",
        "{'system': 'S', 'conversations': [{'from': 'system', 'value': 'S'}, {'from': 'human', 'value': 'Q'},"
        " {'from': 'gpt', 'value': 'A'}]}",
        "{'system': 'S', 'instruction': 'Q', 'input': '', 'output': 'A', 'text': 'unused'}",
        "{'system': 'S', 'instruction': 'Q', 'input': NaN, 'output': 'A', 'messages': null}",
        "{'System': 'S', 'Prompt': 'Q', 'Completion': 'A'}",
        "{'prompt': [{'role': 'system', 'content': 'S'}, {'role': 'user', 'content': 'Q'}],"
        " 'completion': [{'role': 'assistant', 'content': 'A'}]}",
    };
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        char text[400];
        snprintf(text, sizeof text, "%s", forms[i]);
        for (char *at = text; (at = strchr(at, '\''));)
            *at = '"';
        assert_reads("a.jsonl", text, NULL, EXCHANGE);
        assert_int_equal(seen.kind, i == 6 ? RECORD_PAIR : RECORD_CONVERSATION);
        assert_int_equal(seen.prompt_count, i >= 6 ? 2 : 0);
    }
    assert_reads(
        "a.json",
        "[{\"instruction\": \"Add\", \"input\": \"1 2\", \"output\": 3, \"history\": [[\"a\", \"b\"]]}]",
        NULL, "user:a|assistant:b|user:Add\n\n1 2|assistant:3\n");
}

static void tools_and_weights_are_passed_on(void **state) {
    assert_reads(
        "a.jsonl",
        "{\"tools\": [{\"name\": \"f\"}], \"messages\": [{\"role\": \"assistant\", \"content\": null,"
        " \"name\": null, \"tool_calls\": [1]}]}",
        NULL, "assistant:{\"tool_calls\":[1]}{\"tools\":[{\"name\":\"f\"}]}\n");
#define REPLY(weight) "{\"role\": \"assistant\", \"content\": \"A\", \"weight\": " #weight "}"
    read_as(*state, "a.jsonl", "{\"messages\": [" REPLY(0) "," REPLY(1) "]}", NULL);
    assert_int_equal(seen.prompt_count, 1);
    assert_fails("a.jsonl", "{\"messages\": [" REPLY(1) "," REPLY(0) "]}", NULL, "messages[1].weight");
}

static void json_is_read_however_it_was_saved(void **state) {
    const char *const files[] = {
        "{\"text\": \"a\"}\n{\"text\": \"b}\\\"\\\\\"}\n",
        "\ufeff{\"text\": \"a\"}\r\n\r\n  \r\n{\"text\": \"b}\\\"\\\\\", \"score\": NaN}",
        "[{\"text\": \"a\"}, {\"text\": \"b}\\\"\\\\\"}]",
        "{\"text\": \"a\"},\n{\"text\": \"b}\\\"\\\\\"},\n",
        "{\"id\": [\n1\n], \"text\": \"a\"}\n{\"id\": 2, \n \"text\": \"b}\\\"\\\\\"}\n",
        "[\n  {\n    \"text\": \"a\"\n  },\n  {\"id\": [\n{}], \"text\": \"b}\\\"\\\\\"}\n]\n",
        "{\n  \"text\": \"a\"\n}\n\ufeff{\n  \"text\": \"b}\\\"\\\\\"\n}\n",
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        assert_reads(i % 2 ? "A.JSON" : "a.jsonl", files[i], NULL, "a\nb}\"\\\n");
    assert_reads("a.jsonl", "{\"text\": \"a\u2028b\\u0000c\"}\n", NULL, "a\u2028b@c\n");
    assert_int_equal(seen.count, 1);
}

static void an_empty_cell_may_be_null_and_yields_to_another_form(void **state) {
    assert_reads("a.jsonl", "{\"text\": null}\n{\"prompt\": \"Q\", \"completion\": NaN}", NULL,
                 "\nuser:Q|assistant:\n");
    assert_reads("a.jsonl", "{\"prompt\": NaN, \"completion\": null, \"text\": \"a\"}", NULL, "a\n");
    assert_reads("a.csv", "prompt,completion,text\n,,a\nQ,,b\n", NULL, "a\nuser:Q|assistant:\n");
}

static void a_faulty_json_record_is_named_by_its_line(void **state) {
#define GOOD "{\"text\": \"a\"}\n\n"
    assert_fails("a.jsonl", GOOD "{\"text\": \"b\"\n" GOOD, NULL, "a.jsonl:3: not valid JSON");
    assert_fails("a.jsonl", GOOD "{\"text\": \"b}\n" GOOD, NULL, "a.jsonl:3: not valid JSON");
    assert_fails("a.jsonl", GOOD "{\"text\": \"b", NULL, "a.jsonl:3: not valid JSON");
    assert_fails("a.jsonl", GOOD "words\n", NULL, "a.jsonl:3: not valid JSON");
    assert_fails("a.json", "[{\"text\": \"a\"},\n{\n\"text\" \"b\"}]", NULL, "a.json:3: not valid JSON");
    assert_fails("a.json", "[{\"text\": \"a\"},\n", NULL, "cut short");
    assert_fails("a.jsonl", GOOD "{\"converstion\": []}", NULL,
                 "a.jsonl:3: no \"messages\", \"text\" or \"prompt\" field; found \"converstion\"");
    assert_fails("a.jsonl", "{\"prompt\": \"a\", \"reply\": \"b\"}", NULL, "no \"completion\" field");
    assert_fails("a.jsonl", "{\"text\": [1]}", NULL, "a.jsonl:1: \"text\" must be a string");
    assert_fails("a.jsonl", "{\"messages\": [{\"role\": \"asistant\", \"content\": \"\"}]}", NULL,
                 "\"messages[0].role\" must be");
    assert_fails("a.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"image\"}]}]}",
                 NULL, "is of type image");
    assert_fails("a.jsonl", GOOD "// More\n" GOOD, NULL, "a.jsonl:3: not valid JSON: remove this comment");
    assert_fails("a.json", "```json\n[]\n```", NULL, "a.json:1: not valid JSON: remove this Markdown fence");
    assert_fails("a.json", "[]", NULL, "a.json: holds no records");
    assert_fails("a.jsonl", "{\"text\": \"caf\xE9\"}\n", NULL, "a.jsonl: not UTF-8 text at byte offset 13");
}

static void a_sheet_is_read_however_it_was_saved(void **state) {
    const char *const files[] = {
        "prompt,completion\n\"a, b;\nc\",\"5\"\" disk\"\n d,e\n",
        "\ufeffPrompt;COMPLETION \r\n\"a, b;\r\nc\";5\" disk\r\n;\r\n d;e",
        "id\tcompletion\tprompt\t\n1\t5\" disk\t\"a, b;\nc\"\t\n\n2\te\t d\n",
        "sep=;\nprompt;completion\n\"a, b;\nc\";5\" disk\n d;e\n",
        "Our questions,,\n,,\nprompt,completion,\n\"a, b;\nc\",5\" disk,\n d,e,\n",
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        assert_reads(i == 2 ? "a.tsv" : "a.csv", files[i], NULL,
                     "user:a, b;\nc|assistant:5\" disk\nuser: d|assistant:e\n");
    assert_int_equal(seen.last_line, 6);
    assert_reads("a.csv", "id, text\n1, \"a, b\"\n2, c\n", NULL, "a, b\nc\n");
    assert_reads("a.csv", "text\nOne, two; three\n\"Four\"\n", NULL, "One, two; three\nFour\n");
    assert_reads("a.csv", "messages\n\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"Q\"\"}]\"\n", NULL,
                 "user:Q\n");
}

static void a_faulty_row_is_named_by_its_line(void **state) {
#define ROWS "prompt,completion\n\"a\nb\",c\n"
    assert_fails("a.csv", ROWS "d,e,f\n", NULL, "a.csv:4: the header has 2 cells, but this row has 3");
    assert_fails("a.csv", ROWS "d\n", NULL, "a.csv:4: the header has 2 cells, but this row has 1");
    assert_fails("a.csv", ROWS "\"d\" e,f\ng,\"h\"\n", NULL, "a.csv:4: a cell starts with a double quote");
    assert_fails("a.csv", ROWS "d,\"e\nf,g\n", NULL, "a.csv:4: a cell starts with a double quote");
    assert_fails("a.csv", "Question;Answer\ntext;b\n", NULL, "column; found \"Question\", \"Answer\"");
    assert_fails("a.tsv", "Q\tA\none, two, three\tb\n", NULL, "a.tsv:1: no \"messages\"");
    assert_fails("a.csv", "text,Text\na,b\n", NULL, "two columns stand for \"text\"");
    assert_fails("a.csv", "prompt,completion\n", NULL, "holds no records");
}

static void columns_rename_fields(void **state) {
    const char *columns = "prompt=Question, completion=réponse,system=Role";
    assert_reads("a.txt", "role,question,RÉPONSE,text,prompt\nS,Q,A,x,y\n", columns, EXCHANGE);
    assert_reads("a.jsonl", "{\"Role\": \"S\", \"Question\": \"Q\", \"réponse\": \"A\", \"messages\": 1}",
                 columns, EXCHANGE);
    assert_fails("a.csv", "Question,Answer\nQ,A\n", columns,
                 "no \"réponse\" column; found \"Question\", \"Answer\"");
    assert_fails("a.csv", "Question,réponse\nQ,A\n", columns, "no record has \"Role\"");
    const char *const wrong[] = {"", "prompt", "question=prompt", "prompt=", "text=a,text=b", "text=a,"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        assert_false(check_columns(*state, wrong[i]));
        assert_refused(*state, "columns: ");
    }
}

static void other_formats_are_refused_by_name(void **state) {
    assert_fails("a.parquet", "", NULL, "does not read Parquet files; export it with pandas.read_parquet");
    assert_fails("blob", "PAR1\x15\x04", NULL, "Parquet");
    assert_fails("a.jsonl.gz", "", NULL, "does not read gzip files; unpack it, or give <(zcat FILE)");
    assert_fails("a.arrow", "", NULL, "does not read Arrow files; export it");
    assert_fails("a.XLSX", "PK", NULL, "does not read xlsx files; save the sheet as \"CSV UTF-8\"");
    assert_reads("a.txt", "{\"text\": \"a\"}", NULL, "(text)");
}

static void a_pipe_goes_by_its_first_bytes(void **state) {
    const char *const cases[][2] = {
        {"{\"text\": \"a\"}\n", "a\n"}, {"id,text\n1,a\n", "a\n"}, {"text\nis one word, here\n", "(text)"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        assert_int_equal(write(ends[1], cases[i][0], strlen(cases[i][0])), strlen(cases[i][0]));
        close(ends[1]);
        input *in = calloc(1, sizeof *in + 1);
        in->descriptor = ends[0], in->size = -1;
        memset(&seen, 0, sizeof seen);
        record_format format = records_format(*state, in, NULL);
        if (format != RECORDS_NONE) read_records(*state, in, (record_reading){format, NULL, take});
        assert_string_equal(format == RECORDS_NONE ? "(text)" : seen.text, cases[i][1]);
        close(ends[0]);
        free(in);
    }
}

static void records_run_across_the_pieces_of_a_long_file(void **state) {
    enum { ROWS_IN_FILE = 3500, WIDTH = 997 };
    for (int is_csv = 0; is_csv < 2; is_csv++) {
        const char *path = is_csv ? "a.csv" : "a.jsonl";
        FILE *file = fopen(path, "w");
        fputs(is_csv ? "text\r\n" : "\r\n", file);
        for (int i = 0; i < ROWS_IN_FILE; i++)
            fprintf(file, is_csv ? "\"é%*d\"\r\n" : "{\"text\": \"é%*d\"}\r\n", WIDTH, i);
        fclose(file);
        read_path(*state, path, NULL);
        assert_ok(*state);
        assert_int_equal(seen.bytes, ROWS_IN_FILE * (WIDTH + strlen("é")));
        assert_int_equal(seen.last_line, ROWS_IN_FILE + 1);
    }
}

static void read_both(td_context *c, void *user) {
    (void)user;
    read_as(c, "a.csv", "instruction,input,output,tools\na,b,c,[1]\n", NULL);
    read_as(c, "a.json",
            "[{\"messages\": [{\"role\": \"user\", \"content\": [{\"text\": \"a\"}], \"name\": \"b\"}]}]",
            NULL);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_survives_failed_allocations(read_both, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DISK_TEST(every_form_gives_the_same_conversation),
        DISK_TEST(tools_and_weights_are_passed_on),
        DISK_TEST(json_is_read_however_it_was_saved),
        DISK_TEST(an_empty_cell_may_be_null_and_yields_to_another_form),
        DISK_TEST(a_faulty_json_record_is_named_by_its_line),
        DISK_TEST(a_sheet_is_read_however_it_was_saved),
        DISK_TEST(a_faulty_row_is_named_by_its_line),
        DISK_TEST(columns_rename_fields),
        DISK_TEST(other_formats_are_refused_by_name),
        DISK_TEST(a_pipe_goes_by_its_first_bytes),
        DISK_TEST(records_run_across_the_pieces_of_a_long_file),
        FOLDER_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
