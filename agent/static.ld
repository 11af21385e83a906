/* The kernel maps 64 KiB around each page that is touched, so one function that runs keeps its neighbours resident.
   This script moves away what a settled sidecar does not run, and keeps what runs for the same reason together.
   src/sidecar/memory.rs unmaps what ran only at the start.

   Most patterns are a crate or a module as it stands in a symbol, where each name follows its length: `6backup4take`
   is backup::take. That also matches generic code for the module's types. `?*` after a crate skips shared generic
   code, whose symbol only ends in that name. The first match wins, and code that matches nothing stays in .text.

   A pattern that stops matching costs memory, and nothing else. `scripts/bench memory` measures the result. */
SECTIONS {
  .text.apart : {
    /* Small generic functions, which do run, and so come right after .text. The compiler merges equal ones, so their
       names do not tell who calls them, and the patterns below would scatter them. */
    *(.text.*7raw_vec* .text.*4core3str* .text.*3fmt5Write* .text.*7default7Default* .text.*3sys9backtrace*)
    *(.text.*4core5clone* .text.*4core3ptr* .text.*5alloc4sync*drop_slow* .text.*9vec_deque* .text.*3sys4sync*)

    /* Errors and panics. */
    *(.text.*3fmt5Debug* .text.unlikely.* .text.*_6anyhow?* .text.*6rustls5error* .text.*5model6advice*)
    *(.text.*gimli?* .text.*addr2line?* .text.*rustc_demangle?* .text.*miniz_oxide?* .text.*backtrace_rs*)

    /* Other commands, and the storage worker. */
    *zstd_sys*:*(.text*)
    *(.text.*3cli[0-9]* .text.*6doctor* .text.*redis_agent6launch* .text.*clap_complete?*)
    *(.text.*7storage* .text.*6worker* .text.*3aws* .text.*5azure* .text.*3gcp* .text.*object_store[0-9]*)
    *(.text.*quick_xml?* .text.*crc_fast?* .text.*zstd?* .text.*walkdir?* .text.*hyper_util6client*)
    *(.text.*_3age?* .text.*age_core?* .text.*fluent?* .text.*i18n?* .text.*intl_?* .text.*unic_langid?*)
    *(.text.*ml_kem?* .text.*_4hpke?* .text.*_4p256?* .text.*curve25519_dalek?* .text.*_4sha2?* .text.*_8chacha20?*)
    *(.text.*_3url?* .text.*_4idna?* .text.*icu_?* .text.*encoding_rs?* .text.*croner?* .text.*chrono?*)

    /* The start. */
    *(.text.*clap_builder[0-9]* .text.*clap_lex?* .text.*strsim?* .text.*toml_parser?* .text.*toml_datetime?*)
    *(.text.*8profiles* .text.*8settings5build* .text.*8settings3raw* .text.*8settings5flags* .text.*8settings7m[ei]*)
    *(.text.*serde_json2de*5model8settings* .text.*5model8settings*serde_json* .text.*_4toml?* .text.*7StrRead*)
    *(.text.*4gate* .text.*7secrets5sta[gr]* .text.*7secrets7decrypt* .text.*_3des?* .text.*4conf6render*)
    *(.text.*6server5trial* .text.*6server7vetting* .text.*6server6binary* .text.*6server7modules*)
    *(.text.*4data5check* .text.*13config_change* .text.*9new_group* .text.*9set_aside* .text.*3sys7process*)

    /* Actions, backups and the standby. */
    *(.text.*7perform* .text.*9hand_over* .text.*10switchover* .text.*5drain[0-9]* .text.*3api7actions* .text.*5slots*)
    *(.text.*11replication3act* .text.*8sentinel3act* .text.*3pod8shutdown* .text.*5model6action*serde_json*)
    *(.text.*5model6backup* .text.*redis_agent6backup* .text.*6backup4take* .text.*6backup4plan* .text.*7restore*)
    *(.text.*7cutover* .text.*5relay* .text.*8mismatch*)

    /* In glibc: the start, stdio, locales, loadable modules, and string functions for older processors. */
    *libc.a:*printf*(.text*) *libc.a:*scanf*(.text*) *libc.a:strto*(.text*) *libc.a:*ops.o(.text*)
    *libc.a:io*(.text*) *libc.a:gconv*(.text*) *libc.a:*locale.o(.text*) *libc.a:dl-[a-su-z]*(.text*)
    *libc.a:w[cm]*(.text*) *libc.a:str*case*(.text*) *libc.a:strnc[ap]*(.text*) *libc.a:libc-start.o(.text*)
    *libc.a:*-sse*(.text*) *libc.a:*-ssse*(.text*) *libgcc*.a:*(.text*)

    /* The rest runs in some settled sidecars. Name lookups: */
    *libc.a:getaddrinfo.o(.text*) *libc.a:res_[a-z]*(.text*) *libc.a:ns*(.text*) *libc.a:dns-*(.text*)
    *libc.a:files-*(.text*) *libc.a:*inet*(.text*)
    /* Other keys and ciphers, and requests between agents: */
    *libring*:*chacha*(.text*) *libring*:*p256*(.text*) *libring*:*p384*(.text*)
    *(.text.*5tls12* .text.*6client3ech* .text.*7suite_b* .text.*6webpki3crl* .text.*11verify_cert*)
    *(.text.*6rustls6webpki* .text.*6rustls6server* .text.*3Tls6accept* .text.*5hyper6client* .text.*5bytes3buf*)
    *(.text.*serde_json2de*5model6status* .text.*5model6status*serde_json*)
    /* Logging, changed files and long lists: */
    *(.text.*tracing_subscriber?* .text.*6notify7inotify* .text.*4sync4mpmc* .text.*4data5files* .text.*7secrets3acl*)
    *(.text.*4sort8unstable* .text.*4sort6shared5pivot* .text.*4sort6stable*)
    /* Each topology, and Kubernetes: */
    *(.text.*redis_agent7cluster* .text.*7cluster4plan* .text.*7cluster5model* .text.*10slot_watch*)
    *(.text.*5model7machine* .text.*5btree3map5entry* .text.*12futures_util6stream*)
    *(.text.*redis_agent8sentinel* .text.*4conf8sentinel*)
    *(.text.*11replication4plan* .text.*11replication5model* .text.*11replication7observe* .text.*11replication5lease*)
    *(.text.*10kubernetes*)
  }
} INSERT AFTER .text;

/* Large tables that are rarely read. Most other constants have no name that a pattern could match. */
SECTIONS {
  .rodata.apart : {
    *zstd_sys*:*(.rodata*)
    *(.rodata.*crc_fast* .rodata.*encoding_rs* .rodata.*curve25519_dalek* .rodata.*icu_* .rodata.*dec2flt*)
    *libc.a:C-ctype.o(.rodata) *libc.a:fpioconst.o(.rodata) *libring*:*p256*(.rodata*)
  }
} INSERT AFTER .rodata;
