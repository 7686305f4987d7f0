// What the three parts of the hub client share: the cache on disk, HTTP, and one file's download.
#pragma once

#include "cli.h"

// Names and the cache (hub_cache.c). Only names that have passed these checks become parts of paths.

enum { MAX_NAME = 200, COMMIT_DIGITS = 40 };

// Letters, digits and "-_.+", with no dot first: one step down a path, and the same in an address.
bool is_plain_name(const char *text, size_t length);
bool is_commit(const char *text);

// One revision of a model on the hub.
typedef struct repository {
    char owner[MAX_NAME + 1], name[MAX_NAME + 1], revision[MAX_NAME + 1];
    char commit[COMMIT_DIGITS + 1]; // what the revision stands for; empty while unknown
} repository;

// Where huggingface_hub keeps the token.
path_text token_file(void);

// Takes the commit from the revision itself or from the cache, if either tells.
void cache_read_commit(repository *r);
void cache_write_commit(td_context *c, const repository *r);

path_text cache_snapshot(const repository *r);
path_text cache_file(const repository *r, const char *file);
path_text cache_blob(const repository *r, const char *hash);

typedef enum presence { PRESENCE_UNKNOWN, PRESENT, ABSENT } presence;

presence cache_presence(const repository *r, const char *file);
void cache_note_absent(td_context *c, const repository *r, const char *file);

// Makes the snapshot's file a link to a blob.
void cache_link(td_context *c, const repository *r, const char *file, const char *hash);

// Waits until no other process is fetching that blob. Closing the result ends the lock; -1 on failure.
int cache_lock(td_context *c, const repository *r, const char *hash);

// Opens a file for writing, making it and its folders if need be; -1 on failure.
int cache_open(td_context *c, const char *path, int flags);

// Fails with errno's words.
void fail_to_write(td_context *c, const char *path);

// HTTP (hub_http.c).

typedef struct hub_client hub_client;

// Loads libcurl, and takes the hub's address, the token and the certificates from the environment.
hub_client *client_open(td_context *c);
void client_close(hub_client *client);

const char *client_endpoint(const hub_client *client);
bool client_has_token(const hub_client *client);

// What is missing is empty, or -1.
typedef struct response {
    long status;
    char commit[COMMIT_DIGITS + 2], hash[MAX_NAME + 2]; // unchecked; what is too long stays too long
    int64_t file_size;
    int64_t first_byte; // of the body, within the file
    char error_code[32];
    char failure[320]; // why no whole answer came
} response;

// Takes the next bytes of a successful answer. Returning false ends the transfer.
typedef bool body_taker(const response *so_far, const char *bytes, size_t size, void *user);

// Asks for a file's headers, or for its bytes from `offset` on. Both follow redirects.
response client_head(hub_client *client, const char *address);
response client_get(hub_client *client, const char *address, int64_t offset, body_taker *take, void *user);

// Downloads (hub_download.c).

// Brings a file into the snapshot, and learns the commit if that is unknown. False if the hub has no such
// file, and after a failure.
bool hub_download(td_context *c, hub_client *client, repository *r, const char *file);
