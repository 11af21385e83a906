//! Gives freed memory back to the kernel.
//!
//! A survey of a large cluster needs megabytes for a moment. glibc would keep them for good, as a few
//! small allocations always lie above them.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(20);

#[allow(unsafe_code, reason = "no crate wraps this call")]
unsafe extern "C" {
    safe fn malloc_trim(keep_bytes: usize) -> std::ffi::c_int;
}

pub async fn trim() {
    loop {
        tokio::time::sleep(PERIOD).await;
        malloc_trim(0);
    }
}
