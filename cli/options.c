// A command's arguments: popt splits them, and the command's table says what each may be.
#include <errno.h>
#include <math.h>
#include <popt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "terminal.h"

enum { MAX_OPTIONS = 96, MAX_THREADS = 1024, HELP_INDENT = 26, HELP_COLUMNS = 100 };

// The one command line of the process, which owns the texts that parse_arguments hands out.
static struct {
    const char *command;
    poptContext context;
    struct poptOption table[MAX_OPTIONS + 1];
    option options[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    text_list repeated[MAX_OPTIONS];
    int count;
    text_list values, operands;
} line;

static struct {
    int64_t threads;
    const char *device, *base;
    bool json, help;
} general;

static const option computing_options[] = {
    {"threads", "N", "Threads to use (default: the cores that affinity and quota allow)",
     .integer = &general.threads, .least = 1, .most = MAX_THREADS},
    {"device", "cpu|cuda|opencl",
     "Where to compute (default: cpu); cuda:1 is the second GPU that `treadle devices` lists",
     .text = &general.device},
    {0},
};

static const option base_options[] = {
    {"base", "MODEL", "An adapter's base, if it is not where the adapter says", .text = &general.base},
    {0},
};

static const option common_options[] = {
    {"json", NULL, "Print one JSON object a line, the summary last", .flag = &general.json},
    {"help", NULL, "Show this help", .flag = &general.help},
    {0},
};

void usage_error(const char *format, ...) {
    va_list list;
    va_start(list, format);
    char *text = format_text(format, list);
    va_end(list);
    note("treadle: %s; see treadle %s%s--help", text, line.command ? line.command : "",
         line.command ? " " : "");
    free(text);
    exit(EXIT_USAGE);
}

static void append(text_list *list, const char *text) {
    list->items = or_exit(realloc(list->items, (list->count + 1) * sizeof *list->items));
    list->items[list->count++] = text;
}

static void add_options(const option *options) {
    for (const option *o = options; o && o->help && line.count < MAX_OPTIONS; o++)
        line.options[line.count++] = *o;
}

// Starts at HELP_INDENT, and breaks lines between words.
static void print_wrapped(const char *text) {
    while (*text) {
        size_t length = strlen(text);
        if (length > HELP_COLUMNS - HELP_INDENT) {
            const char *space = memrchr(text, ' ', HELP_COLUMNS - HELP_INDENT + 1);
            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        print("%.*s\n", (int)length, text);
        text += length + strspn(text + length, " ");
        if (*text) print("%*s", HELP_INDENT, "");
    }
}

static void print_option(const option *o) {
    char form[128];
    int length = snprintf(form, sizeof form, "  --%s%s%s", o->name, o->placeholder ? " " : "",
                          o->placeholder ? o->placeholder : "");
    if (length + 2 > HELP_INDENT)
        print("%s\n%*s", form, HELP_INDENT, "");
    else
        print("%-*s", HELP_INDENT, form);
    print_wrapped(o->help);
}

static void print_help(const usage *u) {
    print("Usage: treadle %s", line.command);
    if (u->operands) print(" %s", u->operands);
    for (const option *o = line.options; o < line.options + line.count; o++)
        if (o->required) print(" --%s %s", o->name, o->placeholder);
    print(" [options]\n\n%s\n", u->description);
    if (line.options[0].name) print("\nOptions:\n");
    for (const option *o = line.options; o < line.options + line.count; o++)
        if (o->name)
            print_option(o);
        else
            print("\n%s%s\n", o->help, o->help[strlen(o->help) - 1] == ':' ? "" : ":");
    print("\nExample:\n");
    for (const char *example = u->example; *example;) {
        size_t length = strcspn(example, "\n");
        print("  %.*s\n", (int)length, example);
        example += length + (example[length] != '\0');
    }
}

static void check_range(const option *o, double value, const char *text) {
    if (value < o->least || (o->above_least && value == o->least))
        usage_error("--%s must be %s %.15g, not %s", o->name, o->above_least ? "above" : "at least", o->least,
                    text);
    if (o->most != 0 && (value > o->most || (o->below_most && value == o->most)))
        usage_error("--%s must be %s %.15g, not %s", o->name, o->below_most ? "below" : "at most", o->most,
                    text);
}

// Decimal and nothing else: the C library would also take spaces, hexadecimal, "inf" and "nan".
static bool is_made_of(const char *text, const char *characters) {
    return *text && text[strspn(text, characters)] == '\0';
}

static int64_t parse_integer(const option *o, const char *text) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    bool overflowed = errno == ERANGE;
    if (*end || !is_made_of(text, "+-0123456789"))
        usage_error("--%s takes a whole number, not \"%s\"", o->name, text);
    check_range(o, (double)value, text);
    if (overflowed) usage_error("--%s must fit in 63 bits, which %s does not", o->name, text);
    return value;
}

static double parse_number(const option *o, const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (*end || !is_made_of(text, "+-0123456789.eE") || !isfinite(value))
        usage_error("--%s takes a number such as 0.5 or 3e-4, not \"%s\"", o->name, text);
    check_range(o, value, text);
    return value;
}

static const char *checked_device(const char *text) {
    if (!text || strcmp(text, "cpu") == 0) return "cpu";
    const char *number = strchr(text, ':');
    size_t kind = strcspn(text, ":");
    bool is_gpu =
        (kind == 4 && strncmp(text, "cuda", 4) == 0) || (kind == 6 && strncmp(text, "opencl", 6) == 0);
    if (!is_gpu || (number && !is_made_of(number + 1, "0123456789")))
        usage_error("--device takes one of cpu|cuda|opencl, or a name such as cuda:1, not \"%s\"", text);
    return text;
}

static int parse_choice(const option *o, const char *text) {
    const char *choice = o->placeholder;
    for (int position = 0;; position++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(text) && strncasecmp(choice, text, length) == 0) return position;
        if (!choice[length]) usage_error("--%s takes one of %s, not \"%s\"", o->name, o->placeholder, text);
        choice += length + 1;
    }
}

static bool is_option(const char *text) {
    for (const option *o = line.options; o < line.options + line.count; o++)
        if (o->name && starts_with(text, "--") && strcmp(text + 2, o->name) == 0) return true;
    return false;
}

// In `--out --overwrite`, the value was forgotten: no one wants a folder of that name.
static void take_value(const option *o) {
    const char *text = or_exit(poptGetOptArg(line.context));
    append(&line.values, text);
    if (!*text || is_option(text)) usage_error("--%s needs a value", o->name);
    if (o->integer) *o->integer = parse_integer(o, text);
    if (o->number) *o->number = parse_number(o, text);
    if (o->choice) *o->choice = parse_choice(o, text);
    if (o->text) *o->text = text;
    if (o->texts) {
        append(&line.repeated[o - line.options], text);
        *o->texts = line.repeated[o - line.options];
    }
}

static _Noreturn void refuse_option(int error) {
    const char *text = poptBadOption(line.context, POPT_BADOPTION_NOALIAS);
    if (error == POPT_ERROR_NOARG) usage_error("%s needs a value", text);
    if (error == POPT_ERROR_UNWANTEDARG) usage_error("%.*s takes no value", (int)strcspn(text, "="), text);
    if (error != POPT_ERROR_BADOPT) usage_error("%s: %s", text, poptStrerror(error));
    usage_error("there is no option %s%s", text,
                text[1] == '-' ? "" : " (put -- before an argument that starts with a dash)");
}

static void start_popt(int argc, const char **argv) {
    struct poptOption *entry = line.table;
    for (int i = 0; i < line.count; i++) {
        const option *o = &line.options[i];
        if (!o->name) continue;
        char letter = strcmp(o->name, "help") == 0 ? 'h' : '\0';
        *entry++ =
            (struct poptOption){o->name, letter, o->flag ? POPT_ARG_NONE : POPT_ARG_STRING, .val = i + 1};
    }
    // Under either, popt would take no option after an operand.
    unsetenv("POSIXLY_CORRECT");
    unsetenv("POSIX_ME_HARDER");
    // Operands come back one at a time, since popt silently drops them if it has no memory for its own list.
    line.context = or_exit(
        poptGetContext("treadle", argc, argv, line.table, POPT_CONTEXT_NO_EXEC | POPT_CONTEXT_ARG_OPTS));
}

// Each word of `names` needs one operand. One in brackets may be left out, and dots allow any more.
static text_list take_operands(const char *names) {
    append(&line.operands, NULL);
    text_list operands = {line.operands.items, line.operands.count - 1};
    size_t count = 0;
    for (const char *name = names; *name; count++) {
        size_t length = strcspn(name, " .");
        if (count >= operands.count && *name != '[') usage_error("%.*s is missing", (int)length, name);
        name += length + strspn(name + length, " .]");
    }
    if (operands.count > count && !strstr(names, "..."))
        usage_error("\"%s\" is one argument too many; quote an argument that has spaces",
                    operands.items[count]);
    return operands;
}

arguments parse_arguments(const usage *u, int argc, const char **argv) {
    line.command = argv[0];
    add_options(u->options);
    if (line.count > 0) add_options((option[]){{.help = "General"}, {0}});
    if (u->takes_base) add_options(base_options);
    if (u->computes) add_options(computing_options);
    add_options(common_options);
    start_popt(argc, argv);

    for (int found; (found = poptGetNextOpt(line.context)) != -1;) {
        if (found < 0) refuse_option(found);
        if (found == 0) {
            append(&line.operands, or_exit(poptGetOptArg(line.context)));
            continue;
        }
        const option *o = &line.options[found - 1];
        line.given[found - 1] = true;
        if (o->given) *o->given = true;
        if (o->flag)
            *o->flag = true;
        else
            take_value(o);
        if (general.help) {
            print_help(u);
            exit(exit_status(EXIT_DONE));
        }
    }
    text_list operands = take_operands(u->operands ? u->operands : "");
    for (int i = 0; i < line.count; i++)
        if (line.options[i].required && !line.given[i])
            usage_error("--%s %s is missing", line.options[i].name, line.options[i].placeholder);
    return (arguments){operands,
                       general.json,
                       {.threads = (int)general.threads, .device = checked_device(general.device)},
                       general.base};
}
