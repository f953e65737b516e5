// Plays XLA for one handler, with each buffer against a page that may not be touched.
//
// Standard input has the numbers of arguments and of results, and then each buffer's rank, sizes
// and length in bytes, all as 64-bit integers. An argument's bytes follow its length. The results
// go to standard output, but for the last, which is the job. argv[1] says how the pool behaves,
// and an argv[2] that the handler updates its first argument.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "xla/ffi/api/c_api.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "Not true: %s\n", #condition), exit(1)))

enum { MOST = 32, THREADS = 3 };

XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame);
uint8_t jax_ascend_has_forked;

static const char* pool;
static int open_errors, completions, task_count, token;
static XLA_FFI_ThreadPool_Schedule_Args tasks[THREADS];
static pthread_t threads[THREADS];

static int pool_is(const char* name) { return strcmp(pool, name) == 0; }

static uint64_t mode(void) {
#ifdef __aarch64__
  return __builtin_aarch64_get_fpcr();
#else
  return __builtin_ia32_stmxcsr();
#endif
}

static uint64_t start_flushing(void) {
#ifdef __aarch64__
  __builtin_aarch64_set_fpcr(mode() | 1 << 24);
#else
  __builtin_ia32_ldmxcsr(mode() | 0x8040);
#endif
  return mode();
}

static void* run_task(void* task) {
  uint64_t flushing = start_flushing();
  XLA_FFI_ThreadPool_Schedule_Args* scheduled = task;
  scheduled->task(scheduled->data);
  CHECK(mode() == flushing);
  return NULL;
}

static XLA_FFI_Error* fail(void) {
  open_errors++;
  return (XLA_FFI_Error*)&open_errors;
}

static void destroy_error(XLA_FFI_Error_Destroy_Args* args) {
  CHECK(args->struct_size >= XLA_FFI_Error_Destroy_Args_STRUCT_SIZE);
  CHECK(args->error == (XLA_FFI_Error*)&open_errors);
  open_errors--;
}

static XLA_FFI_Error* count_threads(XLA_FFI_ThreadPool_NumThreads_Args* args) {
  CHECK(args->struct_size >= XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE);
  if (pool_is("missing")) return fail();
  *args->num_threads = pool_is("single") ? 1 : THREADS;
  return NULL;
}

static XLA_FFI_Error* create_future(XLA_FFI_Future_Create_Args* args) {
  CHECK(args->struct_size >= XLA_FFI_Future_Create_Args_STRUCT_SIZE);
  if (pool_is("futureless")) return fail();
  args->future = (XLA_FFI_Future*)&token;
  return NULL;
}

static XLA_FFI_Error* complete(XLA_FFI_Future_SetAvailable_Args* args) {
  CHECK(args->struct_size >= XLA_FFI_Future_SetAvailable_Args_STRUCT_SIZE);
  CHECK(args->future == (XLA_FFI_Future*)&token);
  completions++;
  return NULL;
}

static XLA_FFI_Error* schedule(XLA_FFI_ThreadPool_Schedule_Args* args) {
  CHECK(args->struct_size >= XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE);
  if (pool_is("full")) return fail();
  CHECK(task_count < THREADS - 1);
  tasks[task_count] = *args;
  if (pool_is("parallel")) pthread_create(&threads[task_count], NULL, run_task, &tasks[task_count]);
  task_count++;
  return NULL;
}

static int64_t next_number(void) {
  int64_t number;
  CHECK(fread(&number, sizeof number, 1, stdin) == 1);
  return number;
}

// A copy of `bytes` that has a forbidden page just after it, or else just before it.
static char* guarded(const char* bytes, size_t length, int at_the_end, int protection) {
  size_t page = sysconf(_SC_PAGESIZE), span = (length + page - 1) / page * page;
  char* pages = (char*)mmap(NULL, span + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) + page;
  char* copy = at_the_end ? pages + span - length : pages;
  CHECK(mprotect(pages, span, PROT_READ | PROT_WRITE) == 0);
  memcpy(copy, bytes, length);
  CHECK(mprotect(pages, span, protection) == 0);
  return copy;
}

static void call(void** buffers, int64_t arguments, int64_t results) {
  XLA_FFI_Api api = {
      .XLA_FFI_Error_Destroy = destroy_error,
      .XLA_FFI_ThreadPool_Schedule = schedule,
      .XLA_FFI_ThreadPool_NumThreads = count_threads,
      .XLA_FFI_Future_Create = create_future,
      .XLA_FFI_Future_SetAvailable = complete,
  };
  XLA_FFI_CallFrame frame = {
      .api = &api,
      .args = {.size = arguments, .args = buffers},
      .rets = {.size = results, .rets = buffers + arguments},
  };
  completions = task_count = 0;
  uint64_t flushing = start_flushing();
  CHECK(handler(&frame) == NULL);
  CHECK(mode() == flushing);
  CHECK((task_count > 0) == (pool_is("parallel") || pool_is("late")));
  for (int task = 0; task < task_count; task++) {
    if (pool_is("parallel")) {
      pthread_join(threads[task], NULL);
    } else {
      CHECK(completions == 0);
      run_task(&tasks[task]);
    }
  }
  CHECK(completions == (frame.future != NULL));
  CHECK(open_errors == 0);
}

int main(int count, char** words) {
  CHECK(count == 2 || count == 3);
  int updates_first = count == 3;
  pool = words[1];
  int64_t arguments = next_number(), results = next_number(), total = arguments + results;
  CHECK(total <= MOST);
  XLA_FFI_Buffer buffers[MOST];
  void* pointers[MOST];
  char* contents[MOST];
  size_t lengths[MOST];
  for (int i = 0; i < total; i++) {
    int64_t rank = next_number(), *sizes = calloc(rank + 1, sizeof *sizes);
    for (int axis = 0; axis < rank; axis++) sizes[axis] = next_number();
    buffers[i] = (XLA_FFI_Buffer){.rank = rank, .dims = sizes};
    pointers[i] = &buffers[i];
    contents[i] = malloc(lengths[i] = next_number());
    if (i < arguments) CHECK(fread(contents[i], 1, lengths[i], stdin) == lengths[i]);
  }

  // The results start with other bytes each time, so any that is left unwritten differs.
  char* earlier[MOST];
  for (int at_the_end = 0; at_the_end < 2; at_the_end++) {
    for (int i = 0; i < total; i++) {
      if (i >= arguments) memset(contents[i], at_the_end ? 0xA5 : 0x5A, lengths[i]);
      if (i == arguments && updates_first) memcpy(contents[i], contents[0], lengths[i]);
      earlier[i] = buffers[i].data;
      int protection = i < arguments ? PROT_READ : PROT_READ | PROT_WRITE;
      buffers[i].data = guarded(contents[i], lengths[i], at_the_end, protection);
    }
    call(pointers, arguments, results);
  }
  for (int i = arguments; i < total - 1; i++) {
    CHECK(memcmp(earlier[i], buffers[i].data, lengths[i]) == 0);
    fwrite(buffers[i].data, 1, lengths[i], stdout);
  }
  return 0;
}
