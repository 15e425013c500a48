/* Gathers what every request runs and reads of the executable. */

/* In one stretch, the code takes at most a line or two of each set of a cache, which generated code can allow for.
   What a service may well not run lies at the ends. */
SECTIONS {
  .text.request : {
    *(.text.hot.*_write_reply* .text.hot.output_send_split*)
    *(.text.hot.output_send_read*)
    *(.text.hot.*_parse_request*)
    *(.text.hot.turn_until_ended* .text.hot.driver_run*)
    *(.text.hot.output_send_deferred* .text.hot.step_constant_reply* .text.hot.body_refill*)
    tables.o(.text.hot.*)
    entries.o(.text.hot.*)
    *(.text.hot.transfer_vectored .text.hot.clock_now .text.scratch_file .text.hot.syscall_*)
  }
}
INSERT BEFORE .text;

/* The data would otherwise lie on half a dozen pages. core/places.h places the runtime's other data by it. */
SECTIONS {
  .tables : ALIGN(4096) {
    dslc_tables = .;
    *runtime.a:*(.rodata.cst* .rodata.*_parse_request* .rodata.*_write_reply* .rodata.commands)
    *(.bss.body_no_connection .bss.step_mutexes .bss.files)
    tables.o(.data .data.* .rodata .rodata.str* .rodata.*.str* .rodata.route_* .rodata.reply_* .rodata.files .rodata.program)
    *(.rodata.dslc_stages)
    entries.o(.rodata.queues)
    entries.o(SORT_BY_NAME(.rodata.turns_*))
    tables.o(.rodata.column_*)
  }
}
INSERT AFTER .data;
