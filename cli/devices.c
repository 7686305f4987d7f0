// treadle devices: what --device can name here.
#include <string.h>

#include "cli.h"
#include "treadle/device.h"

enum { MOST_DEVICES = 256 };

static void print_table(const td_device_info *all, size_t count) {
    for (const td_device_info *d = all; d < all + count; d++) {
        print("%-10s ", d->name);
        if (*d->description)
            print("%s; %s%s%s", d->description, human_bytes((double)d->memory).text,
                  d == all ? " available" : "", *d->problem ? "; " : "");
        print("%s%s\n", *d->problem ? "cannot be used: " : "", d->problem);
    }
}

static void print_summary(const td_device_info *all, size_t count) {
    json_object *line = json_object_new_object(), *list = put_array(line, "devices");
    for (const td_device_info *d = all; d < all + count; d++) {
        json_object *entry = put_object(list, NULL);
        put_text(entry, "name", d->name);
        put_text(entry, "description", d->description);
        put_integer(entry, "memory", d->memory);
        put_boolean(entry, "usable", !*d->problem);
        put_text(entry, "problem", *d->problem ? d->problem : NULL);
        json_object *isas = d == all ? put_array(entry, "instruction_sets") : NULL;
        for (const char *next = d->description; isas && *next; next += strspn(next, ", ")) {
            put_bytes(isas, NULL, next, strcspn(next, ","));
            next += strcspn(next, ",");
        }
    }
    print_json(line);
}

int devices_command(int argc, const char **argv) {
    static td_device_info all[MOST_DEVICES];
    const usage devices_usage = {
        .description =
            "Lists the CPU's instruction sets, the best first, and the GPUs, and says why one cannot be\n"
            "used. Each name is a value for --device.",
        .example = "treadle devices --json",
        .options = (const option[]){{0}},
    };
    arguments given = parse_arguments(&devices_usage, argc, argv);
    size_t count = td_devices(all, MOST_DEVICES);
    (given.json ? print_summary : print_table)(all, count < MOST_DEVICES ? count : MOST_DEVICES);
    return EXIT_DONE;
}
