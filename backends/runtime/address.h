/* Socket addresses from the command line. */
#ifndef DSLC_ADDRESS_H
#define DSLC_ADDRESS_H

#include <arpa/inet.h>
#include <string.h>

#include "system.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4; /* the port is at the same place in both */
        struct sockaddr_in6 ipv6;
    };
    socklen_t length;
};

/* Numeric addresses only: a static executable cannot load the C library's resolvers. */
static inline struct address address_resolve(const char *host, int port) {
    struct address address = {.ipv6 = {.sin6_family = AF_INET6}, .length = sizeof address.ipv6};
    if (inet_pton(AF_INET6, host, &address.ipv6.sin6_addr) != 1) {
        address = (struct address){.ipv4 = {.sin_family = AF_INET}, .length = sizeof address.ipv4};
        if (inet_pton(AF_INET, strcmp(host, "localhost") ? host : "127.0.0.1", &address.ipv4.sin_addr) != 1) {
            say("`%s` is not an address. Give --host one such as 127.0.0.1, 0.0.0.0 or ::1.", host);
            finish(2);
        }
    }
    address.ipv4.sin_port = htons((uint16_t)port);
    return address;
}

#endif
