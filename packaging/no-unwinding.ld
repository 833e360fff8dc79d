/* A panic aborts, so nothing reads the tables for unwinding. They would be a twelfth of the file. The start-up code refers to
 * its own, which GNU ld therefore keeps. */
SECTIONS { /DISCARD/ : { *(EXCLUDE_FILE(*crt*.o) .eh_frame) *(.eh_frame_hdr .gcc_except_table*) } } INSERT BEFORE .text;
