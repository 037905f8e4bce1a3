/* What a Cortex-M4 needs before newlib's start: a stack, and its FPU switched on. */

#include <stdint.h>

void _start(void);

static void reset(void) {
  *(volatile uint32_t*)0xE000ED88 |= 0xFU << 20;
  __asm__ volatile("dsb\n isb");
  _start();
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t stack;
  void (*reset)(void);
} vectors = {0x22000000, reset};
