// Meetings of a group's processes.
#include "train/crew.h"

#include "base/numbers.h"
#include "tensor/context.h"

enum { SHARED_MESSAGE_BYTES = 400 };

crew crew_of(td_context *c, const char *name, td_group group) {
    if (group.count == 0 && group.rank == 0) group.count = 1;
    if (group.rank < 0 || group.rank >= group.count)
        refuse(c, "%s: the group's rank is %d and its count %d", name, group.rank, group.count);
    else if (group.sharers < 0 || group.sharers > group.count)
        refuse(c, "%s: the group's sharers are %d and its count %d", name, group.sharers, group.count);
    else if (group.count > 1 && !group.sum)
        refuse(c, "%s: the group's sum is NULL", name);
    else
        return (crew){group};
    return (crew){{.count = 1}};
}

int64_t crew_memory_share(td_context *c, const crew *w) {
    return larger(1, c->device->available_bytes(c->device) / larger(1, w->group.sharers));
}

// Gives the failure of the first process that has one to those that have none.
static void share_failure(td_context *c, const td_group *g) {
    for (int rank = 0; rank < g->count; rank++) {
        float told[1 + SHARED_MESSAGE_BYTES] = {rank == g->rank ? (float)td_error(c) : 0};
        const char *own = td_error_message(c);
        for (int i = 0; rank == g->rank && i < SHARED_MESSAGE_BYTES && own[i]; i++)
            told[1 + i] = (unsigned char)own[i];
        g->sum(told, 1 + SHARED_MESSAGE_BYTES, TD_F32, g->user);
        if (told[0] == 0) continue;
        char message[SHARED_MESSAGE_BYTES + 1] = "";
        for (int i = 0; i < SHARED_MESSAGE_BYTES; i++)
            message[i] = (char)(unsigned char)told[1 + i];
        td_fail(c, (td_status)told[0], "process %d: %s", rank, message);
        return;
    }
}

bool crew_sum(td_context *c, crew *w, double *values, int count) {
    if (crew_is_alone(w)) return context_ok(c);
    double all[1 + MEETING_VALUES] = {!context_may_run(c)};
    for (int i = 0; i < count; i++)
        all[1 + i] = values[i];
    w->group.sum(all, 1 + MEETING_VALUES, TD_F64, w->group.user);
    for (int i = 0; i < count; i++)
        values[i] = all[1 + i];
    w->parted = all[0] != 0;
    if (w->parted) share_failure(c, &w->group);
    return context_ok(c);
}

bool group_meet(td_context *c, const char *name, td_group group) {
    crew w = crew_of(c, name, group);
    return crew_sum(c, &w, NULL, 0);
}

double crew_follow(td_context *c, crew *w, double value) {
    double first = crew_leads(w) ? value : 0;
    return !crew_is_alone(w) && crew_sum(c, w, &first, 1) ? first : value;
}

void crew_check_same(td_context *c, crew *w, uint64_t hash, const char *what) {
    double own = (double)(hash >> 11);
    if (crew_follow(c, w, own) != own) refuse(c, "it differs from process 0 in %s", what);
    crew_sum(c, w, NULL, 0);
}
