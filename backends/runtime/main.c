/* A clone from its command line to its first request. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "core/cpus.h"
#include "core/files.h"
#include "core/instruction_set.h"
#include "core/listeners.h"
#include "core/options.h"
#include "core/resident.h"
#include "core/shared.h"
#include "core/statistics.h"
#include "loadgen/load.h"
#include "rpc/upstream.h"
#include "spans/spans.h"
#include "steps/body.h"

static const char usage[] = "A synthetic service, built by dslc. It stops on SIGTERM or Ctrl-C.\n"
                            "\n"
                            "  --host ADDRESS   where to listen (127.0.0.1)\n"
                            "  --port N         the first listener's port; 0 picks a free one\n"
                            "  --port NAME=N    another listener's\n"
                            "  --socket PATH    a Unix socket at which the first listener listens too\n"
                            "  --certificate FILE, --key FILE\n"
                            "                   for TLS, in PEM ($DSLC_CERTIFICATE and $DSLC_KEY, or ones that it makes)\n"
                            "  --data-dir DIR   where to make the scratch folder ($TMPDIR, or /var/tmp)\n"
                            "  --upstream NAME=HOST:PORT[,HOST:PORT...]\n"
                            "                   a callee's replicas, or unix:/PATH (else a clone at its port in the spec)\n"
                            "  --replica N|any  which replica it is, from 0; each draws other random numbers\n"
                            "  --spans TARGET   append OTLP spans to a file, or post them to http://HOST:PORT\n"
                            "  --sample SHARE   with --spans: the share of the traces that it starts (100%)\n"
                            "  --stats FILE|-   append its counts of requests, calls and queues each second, as JSON\n"
                            "  --timer-speed X  run its `every` timers X times as often\n"
                            "  --drive LOAD     send itself this load of its spec, print the result as JSON, and exit\n"
                            "  --requests N     with --drive: this many, in place of the load's duration\n"
                            "  --warmup N       with --drive: this many first, which are not measured";

static struct settings {
    const char *host, *data_folder, *spans, *statistics;
    const char *socket, *certificate, *key;
    double sampled, timer_speed;
    unsigned replica;
    int *ports; /* by listener; negative until known */
    bool drives;
    struct load load;
} settings = {.host = "127.0.0.1", .sampled = -1, .timer_speed = 1};

static void read_port(const struct options *options) {
    const char *text = options->value, *equals = strchr(text, '=');
    for (unsigned index = 0; index < program.listener_count; index++) {
        if (equals && !option_names(text, (size_t)(equals - text), program.listeners[index].name)) continue;
        settings.ports[index] = (int)option_number(options, equals ? equals + 1 : text, UINT16_MAX);
        return;
    }
    options_refuse(options, "there is no listener for", text);
}

static void read_load(const struct options *options) {
    for (unsigned index = 0; index < program.load_count; index++) {
        if (!option_names(options->value, strlen(options->value), program.loads[index].name)) continue;
        settings.load = program.loads[index];
        settings.drives = true;
        return;
    }
    for (unsigned index = 0; index < program.load_count; index++)
        say("it has the load `%s`", program.loads[index].name);
    options_refuse(options, "there is no load", options->value);
}

static void read_upstream(const struct options *options) {
    if (!program.calling) options_refuse(options, "it calls no service, so there is no use for", options->value);
    program.calling->read_option(options);
}

/* `any` is for replicas that all get the same arguments. */
static void read_replica(const struct options *options) {
    uint16_t replica;
    if (strcmp(options->value, "any")) replica = (uint16_t)option_number(options, options->value, UINT16_MAX);
    else if (getrandom(&replica, sizeof replica, 0) < 0) fail("cannot draw a replica's number: %s", strerror(errno));
    settings.replica = replica;
}

static void read_sample(const struct options *options) {
    char *end;
    settings.sampled = strtod(options->value, &end) / 100;
    if (end == options->value || strcmp(end, "%") || !(settings.sampled >= 0 && settings.sampled <= 1))
        options_refuse(options, "expected a share from 0% to 100%, not", options->value);
}

static void read_timer_speed(const struct options *options) {
    char *end;
    settings.timer_speed = strtod(options->value, &end);
    if (*end || !(settings.timer_speed >= 0.001 && settings.timer_speed <= 1000))
        options_refuse(options, "expected a factor from 0.001 to 1000, not", options->value);
}

/* `dslc validate` keeps changing the speed in that file, so that timers keep step with a simulated load. */
static void set_timer_speed(void) {
    const char *path = getenv("DSLC_TIMER_SPEED_FILE");
    if (path) {
        int file = open(path, O_RDONLY);
        const double *speed = mmap(NULL, sizeof *speed, PROT_READ, MAP_SHARED, file, 0);
        if (speed == MAP_FAILED) fail("cannot read the timers' speed from %s", path);
        close(file);
        timers_set_speed(speed);
    } else if (settings.timer_speed != 1) timers_set_speed(&settings.timer_speed);
}

static void read_settings(struct options options) {
    uint64_t requests = 0, warmup = 0;
    settings.ports = map_memory((program.listener_count + 1) * sizeof *settings.ports);
    for (unsigned index = 0; index < program.listener_count; index++) settings.ports[index] = -1;
    while (options_remain(&options)) {
        if (option_is(&options, "--host")) settings.host = options.value;
        else if (option_is(&options, "--port")) read_port(&options);
        else if (option_is(&options, "--socket")) settings.socket = options.value;
        else if (option_is(&options, "--certificate")) settings.certificate = options.value;
        else if (option_is(&options, "--key")) settings.key = options.value;
        else if (option_is(&options, "--data-dir")) settings.data_folder = options.value;
        else if (option_is(&options, "--upstream")) read_upstream(&options);
        else if (option_is(&options, "--replica")) read_replica(&options);
        else if (option_is(&options, "--spans")) settings.spans = options.value;
        else if (option_is(&options, "--stats")) settings.statistics = options.value;
        else if (option_is(&options, "--sample")) read_sample(&options);
        else if (option_is(&options, "--timer-speed")) read_timer_speed(&options);
        else if (option_is(&options, "--drive")) read_load(&options);
        else if (option_is(&options, "--requests")) requests = option_number(&options, options.value, INT64_MAX / 2);
        else if (option_is(&options, "--warmup")) warmup = option_number(&options, options.value, INT64_MAX / 2);
        else options_refuse(&options, "there is no option", *options.next);
    }
    if (settings.socket && !program.listener_count) options_refuse(&options, "there is no listener for", "--socket");
    if (!settings.drives && (requests || warmup))
        options_refuse(&options, "--requests and --warmup need", "--drive LOAD");
    if (!settings.spans && settings.sampled >= 0) options_refuse(&options, "--sample needs", "--spans TARGET");
    if (settings.spans && !exporter_open(settings.spans))
        options_refuse(&options, "expected a file or http://HOST:PORT, not", settings.spans);
    settings.load.requests = requests;
    settings.load.warmup = warmup;
    if (requests) settings.load.duration = NEVER;
    for (unsigned index = 0; index < program.listener_count; index++)
        if (settings.ports[index] < 0) settings.ports[index] = settings.drives ? 0 : program.listeners[index].port;
}

/* Without a key, the certificate's file holds it too. */
static void prepare_tls(const struct options *options) {
    if (settings.key && !settings.certificate) options_refuse(options, "--key needs", "--certificate FILE");
    const char *certificate = settings.certificate ? settings.certificate : getenv("DSLC_CERTIFICATE");
    const char *key = settings.certificate ? settings.key : getenv("DSLC_KEY");
    bool used = false;
    for (unsigned index = 0; index < program.listener_count; index++) {
        const struct tls_settings *tls = program.listeners[index].tls;
        if (tls) tls->layer->prepare(tls, certificate, key ? key : certificate);
        used |= tls != NULL;
    }
    if (settings.certificate && !used) options_refuse(options, "it has no `tls`, so there is no use for", certificate);
}

static void clean_up(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    workers_stop();
    exporter_stop();
    statistics_stop();
    listeners_stop();
    files_remove();
}

static void stop(int signal UNUSED) { finish(0); }

static void handle_signals(void) {
    before_exit = clean_up;
    const int stops[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t index = 0; index < COUNT(stops); index++)
        if (signal(stops[index], stop) == SIG_IGN && stops[index] == SIGHUP) signal(SIGHUP, SIG_IGN); /* nohup */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static void *drive(void *unused UNUSED) { finish(load_run(&settings.load, settings.host, settings.ports[0])); }

static bool any_group_forks(void) {
    for (unsigned index = 0; index < program.group_count; index++)
        if (program.groups[index].forks) return true;
    return false;
}

int main(int count UNUSED, char **arguments) {
    program_name = program.name;
    /* Messages must never go to a socket that took the place of a closed standard stream. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) break;
    const struct options options = {.next = arguments + 1, .usage = usage};
    read_settings(options);
    require_instruction_set();
    handle_signals();
    raise_descriptor_limit();
    groups_follow_cpus();
    set_timer_speed();
    shared_start(any_group_forks());
    if (program.calling) program.calling->prepare(&options);
    if (settings.spans) spans_start(settings.sampled < 0 ? 1 : settings.sampled);
    if (settings.statistics) statistics_open(settings.statistics, settings.replica);
    prepare_tls(&options);
    listeners_bind(settings.host, settings.ports);
    if (settings.socket) listeners_bind_path(settings.socket);
    files_create(settings.data_folder);
    if (program.start_syscalls) program.start_syscalls();
    if (program.start_heap) program.start_heap();
    if (program.start_gates) program.start_gates();
    if (program.start_easing) program.start_easing();
    if (!bodies_start(program.seed, any_group_forks()))
        fail("cannot map the working sets: %s. Make the bodies' `data` smaller.", strerror(errno));
    workers_start(settings.replica);
    if (program.calling) program.calling->start();
    if (settings.spans) exporter_start(settings.replica);
    if (settings.statistics) statistics_start();
    resident_pad();
    listeners_listen(settings.host, settings.ports);
    workers_release();
    pthread_t driver;
    if (settings.drives) {
        if ((errno = pthread_create(&driver, NULL, drive, NULL))) fail("cannot start the load: %s", strerror(errno));
    } else {
        for (unsigned index = 0; index < program.listener_count; index++)
            say("`%s` listens for %s on %s port %d", program.listeners[index].name, program.listeners[index].protocol,
                settings.host, settings.ports[index]);
        say("ready");
    }
    workers_join();
}
