// treadle tokenize: the ids of a text, or the text of some ids.
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "terminal.h"
#include "treadle/tokenizer.h"

typedef struct listing {
    td_context *c;
    bool json, count_only;
    size_t count;
} listing;

// Ids are printed as they come, so a file of any size takes little memory.
static void list_ids(const int32_t *ids, size_t count, void *user) {
    listing *l = user;
    char text[1 << 16];
    for (size_t i = 0, length = 0; !l->count_only && i < count; i++) {
        const char *before = l->count + i > 0 ? (l->json ? "," : " ") : l->json ? "{\"ids\":[" : "";
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%d", before, ids[i]);
        if (i + 1 == count || length > sizeof text / 2) print_generated(text, length), length = 0;
    }
    l->count += count;
    if (stop_requested()) td_cancel(l->c);
}

static void encode_file(const td_tokenizer *tokenizer, const char *path, listing *l) {
    td_tokenize_file(l->c, tokenizer, path, list_ids, l);
    if (td_error(l->c) != TD_OK) return;
    if (l->json)
        print("%s\"count\":%zu}\n", l->count_only ? "{" : l->count ? "]," : "{\"ids\":[],", l->count);
    else if (l->count_only)
        print("%zu\n", l->count);
    else
        print("\n");
}

typedef struct id_list {
    int32_t *items;
    size_t count, capacity;
} id_list;

static void add_id(id_list *ids, int32_t id) {
    if (ids->count == ids->capacity) {
        ids->capacity = 2 * ids->capacity + 1024;
        ids->items = or_exit(realloc(ids->items, ids->capacity * sizeof id));
    }
    ids->items[ids->count++] = id;
}

// Numbers between spaces or commas; or those of the first list in a line of JSON.
static void read_ids(td_context *c, FILE *file, const char *path, int32_t size, id_list *ids) {
    if (fscanf(file, BYTE_ORDER_MARK) == EOF && !ferror(file)) return;
    bool in_json = fscanf(file, " {%*[^[]") != EOF && ungetc(getc(file), file) == '[';
    if (in_json) getc(file);
    for (char word[24]; td_error(c) == TD_OK && fscanf(file, "%*[ \t\r\n,]") != EOF &&
                        fscanf(file, "%23[^] \t\r\n,]", word) == 1;) {
        char *end;
        long id = strtol(word, &end, 10);
        if (*end || !isdigit((unsigned char)word[0]) || id >= size)
            td_fail(c, TD_ERROR_FORMAT, "%s: item %zu is \"%s\", but an id is a number from 0 to %d", path,
                    ids->count + 1, word, size - 1);
        add_id(ids, (int32_t)id);
    }
    if (ferror(file)) td_fail(c, TD_ERROR_FILE, "%s: cannot read: %s", path, strerror(errno));
    if (getc(file) != (in_json ? ']' : EOF))
        td_fail(c, TD_ERROR_FORMAT, "%s: its brackets do not match; give ids as tokenize prints them", path);
}

static void decode_file(td_context *c, const td_tokenizer *tokenizer, const char *path, bool json) {
    FILE *file = fopen(path, "r");
    if (!file) {
        td_fail(c, TD_ERROR_FILE, "%s: cannot open: %s", path, strerror(errno));
        return;
    }
    id_list ids = {0};
    read_ids(c, file, path, td_tokenizer_size(tokenizer), &ids);
    fclose(file);
    size_t length;
    char *text = td_detokenize(c, tokenizer, ids.items, ids.count, &length);
    if (text && json) {
        json_object *line = json_object_new_object();
        put_integer(line, "count", (int64_t)ids.count);
        put_bytes(line, "text", text, length);
        print_json(line);
    } else if (text) {
        print_generated(text, length);
    }
    td_free(text);
    free(ids.items);
}

int tokenize_command(int argc, const char **argv) {
    bool count_only = false, decode = false;
    const option options[] = {
        {"count", NULL, "Print only the number of tokens", .flag = &count_only},
        {"decode", NULL, "FILE holds ids, as this command prints them; print their text", .flag = &decode},
        {0},
    };
    const usage tokenize_usage = {
        .operands = "TOKENIZER FILE",
        .description =
            "Prints the token ids of a UTF-8 text. TOKENIZER is a model or a tokenizer.json. FILE may be\n"
            "a pipe, and - is standard input.",
        .example =
            "treadle tokenize my-model letter.txt > ids.txt\ntreadle tokenize my-model ids.txt --decode",
        .options = options,
        .computes = true,
        .takes_base = true,
    };
    arguments given = parse_arguments(&tokenize_usage, argc, argv);
    if (count_only && decode) usage_error("give only one of --count and --decode");
    const char *path = strcmp(given.operands.items[1], "-") == 0 ? "/dev/stdin" : given.operands.items[1];
    td_context *c = td_context_create(given.context);
    td_tokenizer *tokenizer =
        td_tokenizer_load(c, find_tokenizer(c, given.operands.items[0], given.base).text);
    if (tokenizer && decode) {
        decode_file(c, tokenizer, path, given.json);
    } else if (tokenizer) {
        catch_stop_signals(c);
        encode_file(tokenizer, path, &(listing){c, given.json, count_only});
    }
    td_tokenizer_destroy(tokenizer);
    return finish(c);
}
