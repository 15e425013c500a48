/* Gathers what every request runs and reads of the executable. */

/* One line more in a full set of a cache makes the whole set miss, and the C compiler decides which of these lines run.
   So they keep to the first halves of pages, and generated code can count on having the other sets to itself.
   Like that code they start on a TLB's first set, with the three pages that every request runs. */
SECTIONS {
  .text.request : ALIGN(65536) {
    *(.text.hot.body_refill* .text.hot.output_send_read*)
    *(.text.hot.*_parse_request* .text.hot.take_long_length*)
    . = ALIGN(4096);
    *(.text.hot.turn_until_ended* .text.hot.driver_run*)
    *(.text.hot.output_send_deferred* .text.hot.step_constant_reply*)
    *(.text.descent.* .text.hot.transfer_vectored .text.hot.clock_now)
    . = ALIGN(4096);
    entries.o(.text.hot.*)
    tables.o(.text.hot.*)
    *(.text.scratch_file .text.hot.syscall_*)
    . = ALIGN(4096);
    *(.text.hot.*_write_reply* .text.hot.output_send_split*)
    . = ALIGN(4096);
    *(.text.read_once* .text.connection_read_on* .text.connection_settle* .text.poller_watch*)
    . = ALIGN(4096);
    *(.text.output_send_file* .text.send_from_file* .text.count_appended*)
    . = ALIGN(4096);
    *(.text.hot.blocking_serve* .text.put_other* .text.resp_write_shaped*)
    . = ALIGN(4096);
    *(.text.resp_answer_recorded* .text.buffer_reserve* .text.put_list*)
    . = ALIGN(4096);
    *(.text.resp_parse_recording* .text.parse_head* .text.record_argument* .text.own_command* .text.begin_record*)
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
