// Preloaded into a server, it adds the milliseconds in CLOCK_STEP_FILE to the wall clock. libfaketime would
// do, but Redis does not start under it.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t none, *step_ms = &none;

__attribute__((constructor)) static void map_step(void) {
  int file = open(getenv("CLOCK_STEP_FILE"), O_RDONLY);
  if (file < 0) _exit(1);
  step_ms = mmap(0, sizeof *step_ms, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
  struct timespec real;
  clock_gettime(CLOCK_REALTIME, &real);
  int64_t micros = real.tv_sec * 1000000LL + real.tv_nsec / 1000 + *step_ms * 1000;
  now->tv_sec = micros / 1000000;
  now->tv_usec = micros % 1000000;
  return 0;
}
