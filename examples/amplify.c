/* Streams raw mono float samples from standard input to standard output, through the amplifier.c
   that amplifier_in_c.py writes. */

#include <stdio.h>
#include <stdlib.h>

#include "amplifier.h"

enum { kLongestBlock = 256 };

int main(void) {
  /* As in a plug-in: allocate and start once, away from the audio thread. */
  void* memory = aligned_alloc(64, amplifier_memory_size(kLongestBlock));
  if (!memory) return 1;
  amplifier_init(memory, kLongestBlock);

  float dry[kLongestBlock];
  float wet[kLongestBlock];
  size_t count;
  while ((count = fread(dry, sizeof *dry, kLongestBlock, stdin)) > 0) {
    /* A block may have any length up to the longest. The state goes on from the last one. */
    amplifier_run(memory, count, dry, wet);
    fwrite(wet, sizeof *wet, count, stdout);
  }
  free(memory);
  return ferror(stdin) || ferror(stdout);
}
