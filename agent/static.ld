/* The kernel maps 64 KiB around each page that runs. So code that an idle sidecar never runs, or runs in only one
   topology, is kept together here. A pattern that stops matching costs memory, and nothing else. */
SECTIONS {
  .text.apart : {
    *zstd_sys*:*(.text*)
    *(.text.*object_store* .text.*quick_xml* .text.*6backup* .text.*7standby* .text.*crc_fast* .text.*zstd*)
    *(.text.*croner* .text.*chrono* .text.*hyper_util*client* .text.*hyper6client*)
    *(.text.*_3age* .text.*fluent* .text.*i18n* .text.*ml_kem* .text.*hpke* .text.*p256* .text.*curve25519*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide* .text.*backtrace*)
    *(.text.*clap_complete* .text.*6doctor* .text.*6launch* .text.*pkcs*)
    *(.text.*7cluster*)
    *(.text.*8sentinel*)
    *(.text.*11replication* .text.*10kubernetes*)
    *(.text.*redis_agent3cli*)
  }
} INSERT AFTER .text;
