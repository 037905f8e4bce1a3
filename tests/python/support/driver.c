/* Runs a C result on the calls in the file "calls", and writes the file "answers". Every array has
   its exact size, so that a sanitizer sees any step outside. support/c.py writes "ports.h".

   calls:   the largest sizes; then for each call whether to start again, the sizes, and each port's
            bytes as a count, followed by the bytes of an input. Numbers have 64 bits.
   answers: for each call the error, and the outputs' bytes. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ports.h"

static FILE* calls;

static size_t number(void) {
  uint64_t value = 0;
  if (fread(&value, sizeof value, 1, calls) != 1) exit(3);
  return (size_t)value;
}

static void call(void* memory, FILE* answers) {
  size_t n[SIZES + 1], bytes[PORTS];
  void* p[PORTS];
  for (int i = 0; i < SIZES; ++i) n[i] = number();
  for (int i = 0; i < PORTS; ++i) {
    bytes[i] = number();
    /* A port need not be aligned to more than its type. */
    p[i] = (char*)malloc(bytes[i] + 8) + 8;
    memset(p[i], 0xFF, bytes[i]);
    if (i < INPUTS && fread(p[i], 1, bytes[i], calls) != bytes[i]) exit(3);
  }
  (void)n;
  RUN(memory, n, p);
  const int64_t error = ERROR(memory);
  fwrite(&error, sizeof error, 1, answers);
  for (int i = 0; i < PORTS; ++i) {
    if (i >= INPUTS) fwrite(p[i], 1, bytes[i], answers);
    free((char*)p[i] - 8);
  }
}

int main(void) {
  calls = fopen("calls", "rb");
  FILE* answers = fopen("answers", "wb");
  size_t n[SIZES + 1];
  for (int i = 0; i < SIZES; ++i) n[i] = number();
  (void)n;
  const size_t size = MEMORY_SIZE(n);
  char* block = (char*)malloc(size + 64);
  char* memory = block + 64 - (uintptr_t)block % 64;
#ifdef __SANITIZE_ADDRESS__
  free(block);
  if (posix_memalign((void**)&block, 64, size) != 0) return 3;
  memory = block;
#endif
  memset(memory, 0xFF, size);
  for (size_t count = number(); count > 0; --count) {
    if (number()) INIT(memory, n);
    call(memory, answers);
  }
  free(block);
  return fclose(answers) | fclose(calls);
}
