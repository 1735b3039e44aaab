/* Calls a compiled library named `model` on the files in0, in1, ..., and writes out0, out1, ...
   It fails unless both entries, and several threads at once, give the same bytes, and the second entry allocates
   nothing. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)

enum { kThreads = 3 };

static const void* inputs[model_NUM_INPUTS];
static _Thread_local int allocations;

void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  return ++allocations, (*memory = __libc_memalign(alignment, bytes)) == NULL;
}

static FILE* open_numbered(const char* stem, int number, const char* mode) {
  char name[32];
  snprintf(name, sizeof name, "%s%d", stem, number);
  FILE* file = fopen(name, mode);
  CHECK(file != NULL);
  return file;
}

static void** new_outputs(void) {
  void** outputs = malloc(model_NUM_OUTPUTS * sizeof(void*));
  for (int i = 0; i < model_NUM_OUTPUTS; ++i)
    outputs[i] = memset(malloc(model_outputs[i].bytes + 1), 0x5a, model_outputs[i].bytes);
  return outputs;
}

static void check_same(void** got, void** want) {
  for (int i = 0; i < model_NUM_OUTPUTS; ++i) CHECK(memcmp(got[i], want[i], model_outputs[i].bytes) == 0);
}

static void* call_again(void* want) {
  void** outputs = new_outputs();
  CHECK(model_run(inputs, outputs) == 0);
  check_same(outputs, want);
  return NULL;
}

int main(void) {
  for (int i = 0; i < model_NUM_INPUTS; ++i) {
    void* data = malloc(model_inputs[i].bytes + 1);
    CHECK(fread(data, 1, model_inputs[i].bytes + 1, open_numbered("in", i, "rb")) == model_inputs[i].bytes);
    inputs[i] = data;
  }
  void** want = new_outputs();
  char* workspace = memset(malloc(model_WORKSPACE_BYTES + 2), 0x5a, model_WORKSPACE_BYTES + 2);
  const int before = allocations;
  const int status = model_run_in(inputs, want, workspace + 1);
  if (status != 0) return puts(model_status_text(status)), 2;
  CHECK(allocations == before && workspace[0] == 0x5a && workspace[model_WORKSPACE_BYTES + 1] == 0x5a);

  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_create(&threads[i], NULL, call_again, want) == 0);
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  for (int i = 0; i < model_NUM_OUTPUTS; ++i) fwrite(want[i], 1, model_outputs[i].bytes, open_numbered("out", i, "wb"));

  CHECK(model_run(NULL, want) == 1 && model_run_in(inputs, want, NULL) == 1);
  want[0] = (void*)inputs[0];
  CHECK(model_run(inputs, want) == 1);
  return 0;
}
