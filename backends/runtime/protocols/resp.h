/* What RESP's files share. resp.c has the plain request, resp_commands.c the commands whose replies depend on their
   arguments or on the connection, and resp_shapes.c the types that Redis gives to some commands' replies. */
#pragma once

#include "protocols/protocol.h"

DECLARE_PROTOCOL(resp);

/* The last two are resp_commands.c's: it is reading a command's arguments, or has read them. */
enum phase { START, ARGUMENTS, RECORDING, RECORDED };
/* The reply needs the command's record. This is the trait that keeps a reply from being sent as an image. */
enum { HAS_RECORD = LAST_MESSAGE };
enum { MOST_ARGUMENTS = 16 * MIB };

/* What is kept of a command until it is answered, which in a transaction is at EXEC. */
struct record {
    const struct own_command *own; /* if the runtime words the reply */
    const struct reply *reply;
    uint32_t size, elements;
    uint32_t arguments, text_length;
    char shape; /* see dslc/model/redis_commands.py */
    bool with_scores;
    char first[sizeof(bytes16)];  /* the first argument, if it fits with a null after it */
    _Alignas(uint64_t) char text[]; /* of an own command the last argument, and of an unknown one the word */
};

const char *resp_parse_recording(struct message *message, const struct route *routes, const char *at, const char *end);
/* `unmatched` is the last of the plain routes. Those of handlers with a shape follow it, as a table of their own. */
bool resp_needs_record(const struct route *unmatched, const char *word, size_t length);
void resp_answer_recorded(struct worker *worker, struct request *request, const struct reply *reply, size_t size,
                          size_t elements);
void resp_write_shaped(struct worker *worker, struct request *request, const struct record *record);
enum outcome resp_malformed(struct worker *worker, struct request *request);

INLINE bool speaks_resp3(const struct request *request) { return request->connection->message.traits & RESP_3; }

INLINE char *put_length(char *at, char type, size_t length) {
    *at = type;
    return PUT(put_number(at + 1, (uint32_t)length), "\r\n");
}

/* `count` strings of `length` bytes. Each begins with the line end that the one before it lacks. */
INLINE char *put_strings(struct write_buffer *out, char *at, size_t count, size_t length) {
    char lead[2 * sizeof(bytes16)] = "\r\n";
    size_t lead_length = (size_t)(put_length(lead + 2, '$', length) - lead);
    bytes16 stamp = *(bytes16 *)lead;
    for (; count; count--) {
        *(bytes16 *)at = stamp;
        at = write_buffer_skip(out, at + lead_length, length);
    }
    return at;
}

/* Ends the current line, and adds `count` strings that share `size` bytes. */
static inline HOT char *put_elements(struct write_buffer *out, char *at, uint32_t count, uint32_t size) {
    if (count) {
        at = put_strings(out, at, count - size % count, size / count);
        if (size % count) at = put_strings(out, at, size % count, size / count + 1);
    }
    return PUT(at, "\r\n");
}

#define UNFINISHED (NOT_A_NUMBER - 1)

static UNUSED HOT __attribute__((noinline)) uint64_t take_long_length(const char **cursor, const char *end, char type) {
    const char *at = *cursor + 1;
    uint64_t length = take_number(&at);
    if (end - at < 2) return at - *cursor < 20 ? UNFINISHED : NOT_A_NUMBER;
    if (**cursor != type || at[0] != '\r' || at[1] != '\n') return NOT_A_NUMBER;
    *cursor = at + 2;
    return length;
}

/* Reads a line such as "$12", and moves past it only if it is whole and sound. */
INLINE uint64_t take_length(const char **cursor, const char *end, char type) {
    const char *at = *cursor;
    unsigned first = (unsigned char)at[1] - (unsigned)'0', second = (unsigned char)at[2] - (unsigned)'0';
    size_t two = second < 10; /* without a branch, as one or two digits is as good as chance */
    const char *after = at + 4 + two;
    if (likely(*at == type && first < 10 && (uint16_t)load32(after - 2) == ('\r' | '\n' << 8) && after <= end)) {
        *cursor = after;
        return first + ((first * 9 + second) & -two);
    }
    uint64_t length = take_long_length(&at, end, type);
    *cursor = at;
    return length;
}
