/* QEMU's mps2-an386. The heap and the stack share its 16 MB of RAM at 0x21000000. */
ENTRY(_start)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .init_array 0x21000000 : {
    __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .;
    __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .;
  }
  .data : { *(.data*) }
  .bss : { __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; }
  end = .;
  __end__ = .;
}
