//! Lowers the resident memory of `serve`, together with `agent/static.ld`.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use super::Sidecar;

const SETTLES_AFTER_READY: Duration = Duration::from_secs(10);
const TRIM_PERIOD: Duration = Duration::from_secs(20);

/// Code that ran only for the start would stay resident for ever. So the binary's pages are
/// unmapped once the pod has settled, and the kernel maps those that are still used again.
pub async fn keep_small(sidecar: Sidecar) {
    let mut observations = sidecar.monitor.observations();
    let ready =
        observations.wait_for(|it| it.as_ref().is_some_and(|it| it.health.not_ready.is_none()));
    // Only in the static binary, because it also removes a debugger's breakpoints.
    if ready.await.is_ok() && cfg!(target_feature = "crt-static") {
        tokio::time::sleep(SETTLES_AFTER_READY).await;
        unmap_code();
    }
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        trim_heap();
    }
}

/// A survey of a large cluster needs megabytes for a moment. glibc would keep them for good, as a
/// few small allocations always lie above them.
#[allow(unsafe_code, reason = "no crate wraps this call")]
fn trim_heap() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            safe fn malloc_trim(keep_bytes: usize) -> c_int;
        }
        malloc_trim(0);
    }
}

#[allow(unsafe_code, reason = "madvise has no safe wrapper")]
fn unmap_code() {
    const MADV_DONTNEED: c_int = 4;
    const MADV_DONTDUMP: c_int = 16;
    const PIECE: usize = 16 << 10;
    unsafe extern "C" {
        // The linker defines these at the start of the binary and at the end of its code.
        static __executable_start: u8;
        static etext: u8;
        fn madvise(start: *const c_void, length: usize, advice: c_int) -> c_int;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let length = end.addr() - start.addr();
    // With each page the kernel maps 64 KiB of its neighbours, but only within one mapping. So every
    // other piece gets a flag that means nothing for code, which splits the mapping.
    let pieces = (0..length - PIECE).step_by(2 * PIECE).map(|at| (at, PIECE, MADV_DONTDUMP));
    for (offset, length, advice) in pieces.chain([(0, length, MADV_DONTNEED)]) {
        // SAFETY: the range is mapped read-only from the file, so each page comes back unchanged,
        // from the page cache. If a call fails, the pages just stay.
        unsafe { madvise(start.wrapping_add(offset).cast(), length, advice) };
    }
}
