// Requests to the hub. libcurl is loaded only here, since it and its thirty libraries would otherwise add to
// the start of every command. It takes the proxy settings from the environment by itself.
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "hub.h"
#include "terminal.h"

enum { MOST_REDIRECTS = 10, CONNECT_SECONDS = 10, SILENT_SECONDS = 30, MAX_TOKEN = 2048 };

#define CURL_CALLS(X)                                                                                        \
    X(easy_init) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) X(easy_cleanup)
#define DECLARE(name) __typeof__(curl_##name) *(name);
#define LOAD(name) whole = whole && (*(void **)&client->name = dlsym(library, "curl_" #name));

struct hub_client {
    CURL_CALLS(DECLARE)
    CURL *curl;
    path_text endpoint, origin; // the origin is the scheme, host and port, with a final slash
    char token[MAX_TOKEN];
};

static void load_curl(td_context *c, hub_client *client) {
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool whole = library != NULL;
    CURL_CALLS(LOAD)
    if (whole)
        client->curl = or_exit(client->easy_init());
    else
        td_fail(c, TD_ERROR_UNSUPPORTED, "downloading needs libcurl, so install it: %s", dlerror());
}

static void read_endpoint(td_context *c, hub_client *client) {
    const char *given = environment("HF_ENDPOINT"), *endpoint = given ? given : "https://huggingface.co";
    if (!starts_with(endpoint, "https://") && !starts_with(endpoint, "http://")) {
        td_fail(c, TD_ERROR_ARGUMENT, "HF_ENDPOINT is \"%s\"; it must start with https:// or http://",
                endpoint);
        return;
    }
    size_t length = strlen(endpoint), scheme = strcspn(endpoint, "/") + 2;
    while (endpoint[length - 1] == '/')
        length--;
    client->endpoint = path_format("%.*s", (int)length, endpoint);
    client->origin = path_format("%.*s/", (int)(scheme + strcspn(endpoint + scheme, "/")), endpoint);
}

// Only its first word counts, so a token cannot bring a header of its own.
static void read_token(hub_client *client) {
    if (environment_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return;
    const char *token = environment("HF_TOKEN");
    if (!token) token = environment("HUGGING_FACE_HUB_TOKEN");
    char stored[MAX_TOKEN] = "";
    FILE *file = token ? NULL : fopen(token_file().text, "re");
    if (file) {
        stored[fread(stored, 1, sizeof stored - 1, file)] = 0;
        fclose(file);
    }
    if (!token) token = stored;
    token += strspn(token, " \t\r\n");
    snprintf(client->token, sizeof client->token, "%.*s", (int)strcspn(token, " \t\r\n"), token);
}

static void set_certificates(hub_client *client) {
    const char *bundle = environment("CURL_CA_BUNDLE"), *folder = environment("SSL_CERT_DIR");
    if (environment("SSL_CERT_FILE") && !bundle) bundle = environment("SSL_CERT_FILE");
    if (environment("REQUESTS_CA_BUNDLE")) bundle = environment("REQUESTS_CA_BUNDLE");
    if (bundle) client->easy_setopt(client->curl, CURLOPT_CAINFO, bundle);
    if (folder) client->easy_setopt(client->curl, CURLOPT_CAPATH, folder);
}

hub_client *client_open(td_context *c) {
    hub_client *client = or_exit(calloc(1, sizeof *client));
    read_endpoint(c, client);
    load_curl(c, client);
    if (td_error(c)) {
        client_close(client);
        return NULL;
    }
    read_token(client);
    set_certificates(client);
    CURL *curl = client->curl;
    client->easy_setopt(curl, CURLOPT_USERAGENT, path_format("treadle/%s", td_version()).text);
    client->easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    client->easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    client->easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    client->easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    client->easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    client->easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    return client;
}

void client_close(hub_client *client) {
    if (client && client->curl) client->easy_cleanup(client->curl);
    free(client);
}

const char *client_endpoint(const hub_client *client) {
    return client->endpoint.text;
}

bool client_has_token(const hub_client *client) {
    return client->token[0] != 0;
}

typedef struct exchange {
    response answer;
    body_taker *take; // NULL to ask for the headers alone
    void *user;
} exchange;

static bool is_success(long status) {
    return status == 200 || status == 206;
}

// The value of a header of that name, or NULL.
static const char *value_of(const char *line, const char *name) {
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':') return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

// An entity tag comes in quotes, and perhaps marked as weak.
static void keep_first(char *kept, size_t size, const char *value) {
    if (!value || kept[0]) return;
    if (starts_with(value, "W/")) value += 2;
    value += value[0] == '"';
    snprintf(kept, size, "%.*s", (int)strcspn(value, "\"\r\n"), value);
}

// The number after the first of these characters, or -1.
static int64_t number_after(const char *text, const char *marks) {
    const char *mark = text ? strpbrk(text, marks) : NULL;
    char *end = NULL;
    int64_t number = mark ? strtoll(mark + 1, &end, 10) : -1;
    return mark && end > mark + 1 && number >= 0 ? number : -1;
}

// A redirect to where a large file is stored says, in its X-Linked headers, what the file is. Its other
// headers are about the redirect itself.
static size_t take_header(char *bytes, size_t one, size_t size, void *user) {
    response *a = &((exchange *)user)->answer;
    char line[512];
    snprintf(line, sizeof line, "%.*s", (int)(one * size), bytes);
    if (starts_with(line, "HTTP/")) a->status = (long)number_after(line, " ");
    keep_first(a->commit, sizeof a->commit, value_of(line, "X-Repo-Commit"));
    keep_first(a->error_code, sizeof a->error_code, value_of(line, "X-Error-Code"));
    if (value_of(line, "X-Linked-ETag")) a->hash[0] = 0;
    keep_first(a->hash, sizeof a->hash, value_of(line, "X-Linked-ETag"));
    if (value_of(line, "X-Linked-Size")) a->file_size = number_after(line, ":");
    if (is_success(a->status)) keep_first(a->hash, sizeof a->hash, value_of(line, "ETag"));
    if (a->status == 200 && a->file_size < 0 && value_of(line, "Content-Length"))
        a->file_size = number_after(line, ":");
    if (a->status == 206 && value_of(line, "Content-Range")) { // bytes FIRST-LAST/SIZE
        a->first_byte = number_after(value_of(line, "Content-Range"), " ");
        a->file_size = number_after(line, "/");
    }
    return size;
}

static size_t take_body(char *bytes, size_t one, size_t size, void *user) {
    const exchange *e = user;
    return !is_success(e->answer.status) || e->take(&e->answer, bytes, one * size, e->user) ? size : 0;
}

// One request. The result is where it redirects to, which lasts until the next one, or NULL.
static const char *request(hub_client *client, const char *address, exchange *e) {
    CURL *curl = client->curl;
    char words[CURL_ERROR_SIZE] = "", *next = NULL;
    path_text header = path_format("Authorization: Bearer %s", client->token);
    struct curl_slist authorization = {header.text};
    bool is_the_hub = starts_with(address, client->origin.text);
    client->easy_setopt(curl, CURLOPT_HTTPHEADER, is_the_hub && client->token[0] ? &authorization : NULL);
    client->easy_setopt(curl, CURLOPT_URL, address);
    client->easy_setopt(curl, CURLOPT_ERRORBUFFER, words);
    CURLcode code = client->easy_perform(curl);
    client->easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (code == CURLE_OK)
        client->easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
    else
        snprintf(e->answer.failure, sizeof e->answer.failure, "%s",
                 words[0] ? words : client->easy_strerror(code));
    return next;
}

static bool may_follow(const hub_client *client, const char *address) {
    return starts_with(address, "https://") ||
           (starts_with(address, "http://") && starts_with(client->origin.text, "http://"));
}

// We follow redirects ourselves, to decide at each one whether the token goes along.
static response converse(hub_client *client, const char *address, int64_t offset, exchange e) {
    CURL *curl = client->curl;
    response *a = &e.answer;
    *a = (response){.file_size = -1};
    client->easy_setopt(curl, e.take ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    client->easy_setopt(curl, CURLOPT_RANGE, offset ? path_format("%" PRId64 "-", offset).text : NULL);
    client->easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    client->easy_setopt(curl, CURLOPT_HEADERDATA, &e);
    client->easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    client->easy_setopt(curl, CURLOPT_WRITEDATA, &e);
    for (int redirects = 0; (address = request(client, address, &e)); redirects++) {
        if (!e.take && a->commit[0] && a->hash[0] && a->file_size >= 0) {
            a->status = 200; // the redirect has said all that we asked
            break;
        }
        if (redirects < MOST_REDIRECTS && may_follow(client, address)) continue;
        snprintf(a->failure, sizeof a->failure, "it redirects %s",
                 redirects < MOST_REDIRECTS ? "to an address that is not https" : "without end");
        break;
    }
    return *a;
}

response client_head(hub_client *client, const char *address) {
    return converse(client, address, 0, (exchange){0});
}

response client_get(hub_client *client, const char *address, int64_t offset, body_taker *take, void *user) {
    return converse(client, address, offset, (exchange){.take = take, .user = user});
}
