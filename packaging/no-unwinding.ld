/* A panic aborts, so nothing reads the tables for unwinding. They would be a twelfth of the file. */
SECTIONS { /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) } } INSERT BEFORE .text;
