/* Measuring resident memory, and padding it. */
#include "core/resident.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "core/pages.h"
#include "core/worker.h"

/* The bytes that a line of a file in /proc gives in KiB, or 0. */
static uint64_t read_size(const char *path, const char *name) {
    FILE *file = fopen(path, "r");
    uint64_t size = 0;
    for (char line[128]; file && !size && fgets(line, sizeof line, file);)
        if (!strncmp(line, name, strlen(name))) size = strtoull(line + strlen(name), NULL, 10) * KIB;
    if (file) fclose(file);
    return size;
}

/* Any library but those that every program has. */
static bool is_own_library(const char *path) {
    return strstr(path, ".so") && strchr(path, '/') && !strstr(path, "/libc.so") && !strstr(path, "/ld-linux");
}

/* Its Pss, as a profile gives it: a library counts whole and once, whoever else maps it. */
static uint64_t resident_size(int process) {
    char line[512], rights[8];
    snprintf(line, sizeof line, "/proc/%d/smaps", process);
    FILE *file = fopen(line, "r");
    uint64_t size = 0;
    for (bool library = false; file && fgets(line, sizeof line, file);) {
        if (sscanf(line, "%*x-%*x %7s", rights) == 1) library = rights[1] != 'w' && is_own_library(line);
        if (!strncmp(line, library ? "Rss:" : "Pss:", 4) && (!library || process == this_process))
            size += strtoull(line + 4, NULL, 10) * KIB;
    }
    if (file) fclose(file);
    return size;
}

/* Generated code would otherwise become resident only as requests reach it, after the padding. */
static void touch_executable(void) {
    const Elf64_Phdr *segment = (const Elf64_Phdr *)getauxval(AT_PHDR); /* a clone lies where it was linked */
    for (size_t left = getauxval(AT_PHNUM); left; left--, segment++)
        for (size_t offset = 0; segment->p_type == PT_LOAD && offset < segment->p_filesz; offset += PAGE)
            (void)*(const volatile char *)(segment->p_vaddr + offset);
}

static void check_huge_pages(void) {
    const char *own = "/proc/self/smaps_rollup";
    if (!huge_bytes_asked) return;
    uint64_t given = read_size(own, "AnonHugePages:") + read_size(own, "ShmemPmdMapped:");
    if (given < huge_bytes_asked)
        say("warning: `huge_pages` asks for %zu MiB, and the kernel gave %zu. See `enabled`, and for processes "
            "`shmem_enabled`, in /sys/kernel/mm/transparent_hugepage", huge_bytes_asked / MIB, (size_t)given / MIB);
}

void resident_pad(void) {
    check_huge_pages();
    if (!program.resident) return;
    touch_executable();
    size_t count;
    const int *workers = worker_processes(&count);
    uint64_t present = resident_size(this_process);
    for (size_t index = 0; index < count; index++) present += resident_size(workers[index]);
    if (present > program.resident + program.resident / 10 + MIB)
        say("warning: `resident` is %.1f MiB, but its code and working sets already take %.1f MiB",
            (double)program.resident / MIB, (double)present / MIB);
    if (present + PAGE > program.resident) return;
    size_t size = (program.resident - present) / PAGE * PAGE;
    uint64_t available = read_size("/proc/meminfo", "MemAvailable:");
    if (available && size > available)
        fail("`resident` needs %zu MiB more, and %zu MiB are available. Build it with a lower `resident`.", size / MIB,
             (size_t)available / MIB);
    char *padding = map_memory(size);
    madvise(padding, size, MADV_DONTFORK);
    for (size_t offset = 0; offset < size; offset += PAGE)
        store64(padding + offset, offset + 1); /* no two pages alike */
}
