// Bounds a system call on a descriptor that another process controls. O_NONBLOCK cannot: it belongs to the open file
// description, so that process can clear it, and an eventfd has no per-call flag for writing. Instead a timer signals
// the calling thread, so that a call that sleeps fails with EINTR. A call that does not sleep is unaffected.
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "addon.h"

#define INTERVAL_NANOSECONDS 2000000

typedef struct {
  timer_t timer;
  bool has_timer;
  volatile sig_atomic_t is_armed, is_in_call;
} watchdog;

static _Thread_local watchdog thread_watchdog;

// The timer is disarmed here and not after each call, so a busy thread sets it only once in each interval.
static void handle_timer(int signal_number, siginfo_t *info, void *context) {
  (void)signal_number, (void)context;
  watchdog *state = info->si_value.sival_ptr;
  if (info->si_code != SI_TIMER || state->is_in_call) return;
  timer_settime(state->timer, 0, &(struct itimerspec){0}, NULL);
  state->is_armed = false;
}

static bool create_timer(watchdog *state) {
  struct sigaction action = {.sa_sigaction = handle_timer, .sa_flags = SA_SIGINFO};
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN, .sigev_value.sival_ptr = state};
#ifdef sigev_notify_thread_id
  event.sigev_notify_thread_id = syscall(SYS_gettid);
#else
  event._sigev_un._tid = syscall(SYS_gettid);
#endif
  return sigaction(SIGRTMIN, &action, NULL) == 0 && timer_create(CLOCK_MONOTONIC, &event, &state->timer) == 0;
}

bool start_watchdog(void) {
  // Periodic, because a signal can arrive just before the call starts to sleep.
  static const struct itimerspec period = {{0, INTERVAL_NANOSECONDS}, {0, INTERVAL_NANOSECONDS}};
  watchdog *state = &thread_watchdog;
  if (!state->has_timer) state->has_timer = create_timer(state);
  state->is_in_call = true;
  if (state->has_timer && !state->is_armed) state->is_armed = timer_settime(state->timer, 0, &period, NULL) == 0;
  return state->is_armed;
}

void stop_watchdog(void) { thread_watchdog.is_in_call = false; }

void delete_watchdog(void) {
  watchdog *state = &thread_watchdog;
  // Prevents the handler from using the timer id, which another thread may reuse.
  state->is_in_call = true;
  if (state->has_timer) timer_delete(state->timer);
  state->has_timer = false;
  state->is_armed = false;
}
