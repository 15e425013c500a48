/* A worker's `every` timers, and the requests that sleep in its event loop. */
#include "rpc/upstream.h"

static const volatile double *speed;

static void find_deadline(struct worker *worker) {
    int64_t deadline = (int64_t)smaller(agenda_first_due(&worker->sleepers), worker->calls_due);
    for (unsigned index = 0; index < worker->group->timer_count; index++)
        deadline = (int64_t)smaller(deadline, worker->timers_due[index]);
    worker->deadline = deadline;
}

void timers_set_speed(const volatile double *factor) { speed = factor; }

static int64_t period_of(const struct timer *timer) {
    return speed ? (int64_t)larger((int64_t)((double)timer->period / *speed), 1) : timer->period;
}

void timers_start(struct worker *worker) {
    const struct group *group = worker->group;
    for (unsigned index = 0; index < group->timer_count; index++)
        worker->timers_due[index] = clock_now() + period_of(&group->timers[index]);
    worker->calls_due = NEVER;
    find_deadline(worker);
}

void timers_add_sleeper(struct worker *worker, struct request *request) {
    int64_t due = clock_now() + request->delay;
    agenda_add(&worker->sleepers, due, request);
    worker->deadline = (int64_t)smaller(worker->deadline, due);
}

int64_t timers_fire(struct worker *worker, int64_t now) {
    const struct group *group = worker->group;
    if (worker->calls_due <= now) program.calling->run_due(worker, now);
    while (agenda_first_due(&worker->sleepers) <= now) request_resume(worker, agenda_take(&worker->sleepers));
    for (unsigned index = 0; index < group->timer_count; index++) {
        int64_t *due = &worker->timers_due[index];
        if (*due > now) continue;
        int64_t period = period_of(&group->timers[index]);
        *due += (now - *due) / period * period + period; /* runs that were missed are not made up */
        if (!worker->ended) trigger_run(worker, group->timers[index].routine, NULL);
    }
    find_deadline(worker);
    if (worker->deadline == NEVER) return group->timeout;
    int64_t left = worker->deadline - clock_now();
    return left < 0 ? 0 : (int64_t)smaller(left, group->timeout);
}
