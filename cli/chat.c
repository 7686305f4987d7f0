// treadle chat: a conversation in the terminal.
#include "treadle/chat.h"

#include <errno.h>
#include <json-c/json_tokener.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "editor.h"
#include "terminal.h"

enum { MAX_LINE_BYTES = 16 << 20 };

#define KEYS                                                                                                 \
    "Enter sends, and Alt-Enter starts another line. Ctrl-C ends a reply, and Ctrl-D or /exit leaves.\n"     \
    "/retry asks for the last reply again, and /clear starts a new conversation."

typedef struct talk {
    td_context *c;
    td_chat *chat;
    td_generate_options options;
    bool json;
    bool interactive; // then Ctrl-C and a refused message end only the turn
    int64_t lines;
} talk;

// Without its line end and any byte-order mark.
static char *read_piped_line(talk *t) {
    char *line = NULL;
    size_t length = 0;
    FILE *text = or_exit(open_memstream(&line, &length));
    int byte = EOF;
    for (size_t count = 0; count <= MAX_LINE_BYTES && (byte = getchar()) != EOF && byte != '\n'; count++)
        putc(byte, text);
    fclose(text);
    t->lines++;
    if (ferror(stdin)) td_fail(t->c, TD_ERROR_FILE, "standard input: cannot read: %s", strerror(errno));
    if (length > MAX_LINE_BYTES)
        td_fail(t->c, TD_ERROR_ARGUMENT, "standard input:%lld: a message is %d MiB at most",
                (long long)t->lines, MAX_LINE_BYTES >> 20);
    if (valid_length(line, length) < length || strlen(line) < length)
        td_fail(t->c, TD_ERROR_FORMAT, "standard input:%lld: not UTF-8 text; convert it with iconv -t UTF-8",
                (long long)t->lines);
    if (ends_with(line, "\r")) line[--length] = '\0';
    size_t mark = starts_with(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    memmove(line, line + mark, length - mark + 1);
    if (!td_error(t->c) && (byte != EOF || length > 0)) return line;
    free(line);
    return NULL;
}

// Yours to free; NULL when there are no more. At a terminal, Ctrl-C drops what has been typed.
static char *read_message(talk *t) {
    if (td_error(t->c) || stop_requested()) return NULL;
    if (!t->interactive) {
        leave_at_stop_signals();
        return read_piped_line(t);
    }
    catch_stop_signals(NULL);
    char *message = editor_read();
    return message || !dismiss_interrupt() ? message : or_exit(strdup(""));
}

static void show_ending(const talk *t, const td_generation *g) {
    if (t->json && g->count > 0)
        print_generation(g, g->prompt_tokens - g->reused_tokens, t->options.sampling.seed);
    if (!t->json && (g->count > 0 || (t->interactive && stop_requested()))) print("\n");
    if (t->json || !t->interactive || g->count == 0) return;
    note("[%zu token%s, %s a second%s]", g->count, g->count == 1 ? "" : "s",
         human_count(round(generation_rate(g))).text,
         g->finish == TD_FINISH_LENGTH     ? "; cut at the length limit"
         : g->finish == TD_FINISH_CALLBACK ? "; stopped"
                                           : "");
}

// A Ctrl-C that came just as the last reply ended has left its cancellation for this one.
static td_generation ask(talk *t, const char *message) {
    catch_stop_signals(t->c);
    td_generation g = td_chat_reply(t->c, t->chat, message, t->options);
    if (td_error(t->c) != TD_CANCELLED || stop_requested()) return g;
    td_clear_error(t->c);
    td_generation_free(&g);
    return td_chat_reply(t->c, t->chat, message, t->options);
}

static void reply_to(talk *t, const char *message) {
    size_t left_out = td_chat_describe(t->chat).left_out;
    td_generation g = ask(t, message);
    show_ending(t, &g);
    td_generation_free(&g);
    t->options.sampling.seed++;
    td_chat_summary now = td_chat_describe(t->chat);
    if (now.has_template && now.left_out > left_out)
        note("The context was full, so the model now sees the last %zu of %zu exchanges.",
             now.exchanges - now.left_out, now.exchanges);
    if (!t->interactive) return;
    if (td_error(t->c) == TD_ERROR_ARGUMENT) note("treadle: %s", td_error_message(t->c));
    if (td_error(t->c) == TD_ERROR_ARGUMENT || td_error(t->c) == TD_CANCELLED) td_clear_error(t->c);
    dismiss_interrupt();
    note("%s", "");
}

static void retry(talk *t) {
    td_chat_summary so_far = td_chat_describe(t->chat);
    if (so_far.exchanges == 0) {
        note("There is no reply to ask for again.");
        return;
    }
    char *message = or_exit(strdup(so_far.messages[so_far.count - 2].content));
    td_chat_truncate(t->chat, so_far.exchanges - 1);
    reply_to(t, message);
    free(message);
}

static void show_keys(void) {
    for (const char *line = KEYS; *line; line += strcspn(line, "\n"), line += *line == '\n')
        note("%.*s", (int)strcspn(line, "\n"), line);
}

// Any other line that starts with a slash is the model's: some take commands of their own.
static void converse(talk *t) {
    if (t->interactive) show_keys();
    char *message;
    for (; (message = read_message(t)) && strcmp(message, "/exit") != 0; free(message)) {
        if (strcmp(message, "/clear") == 0)
            td_chat_truncate(t->chat, 0);
        else if (strcmp(message, "/retry") == 0)
            retry(t);
        else if (strcmp(message, "/help") == 0)
            show_keys();
        else if (message[strspn(message, " \t\n")])
            reply_to(t, message);
    }
    free(message);
}

static bool is_json_object(const char *text) {
    json_object *root = json_tokener_parse(text);
    bool is_object = json_object_is_type(root, json_type_object);
    json_object_put(root);
    return is_object;
}

int chat_command(int argc, const char **argv) {
    sampling_request sampling = unset_sampling();
    td_chat_options chat = {0};
    text_list stops = {0};
    int64_t max_tokens = 0;
    const option options[] = {
        {"system", "TEXT", "The system prompt", .text = &chat.system},
        {"variables", "JSON", "For the chat template, such as {\"enable_thinking\": false}",
         .text = &chat.variables},
        SAMPLING_OPTIONS(&sampling),
        {.help = "Stopping"},
        {"max-tokens", "N", "The most tokens in a reply (default: until its turn ends)",
         .integer = &max_tokens, .least = 1},
        {"stop", "TEXT", "End a reply just before this text; may be repeated", .texts = &stops},
        {0},
    };
    const usage chat_usage = {
        .operands = "MODEL",
        .description =
            "Talks with a model through its chat template. One that has none continues your text.\n"
            "From a pipe, each line is a message.\n\n" KEYS,
        .example = "treadle chat HuggingFaceTB/SmolLM2-135M-Instruct --system \"Answer in one sentence.\"",
        .options = options,
        .computes = true,
        .takes_base = true,
    };
    arguments given = parse_arguments(&chat_usage, argc, argv);
    if (chat.variables && !is_json_object(chat.variables)) usage_error("--variables must be a JSON object");
    if (chat.system && valid_length(chat.system, strlen(chat.system)) < strlen(chat.system))
        usage_error("--system is not UTF-8 text");
    td_context *c = td_context_create(given.context);
    td_model *model = load_model(c, given.operands.items[0], given.base);
    talk t = {c, td_chat_create(c, model, chat), .json = given.json};
    if (t.chat) {
        t.options = (td_generate_options){choose_sampling(model, &sampling), max_tokens, stops.items,
                                          stops.count, .on_token = t.json ? print_token_line : print_token};
        if (!td_chat_describe(t.chat).has_template)
            note("%s has no chat template, so it continues your text.", given.operands.items[0]);
        t.interactive = editor_open();
        converse(&t);
    }
    if (t.interactive) editor_close();
    td_chat_destroy(c, t.chat);
    td_model_destroy(c, model);
    return finish(c);
}
