//! Rust's own `main` would ignore SIGPIPE and reopen closed standard descriptors, and the program would inherit both.
#![no_main]
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the C runtime passes `count` pointers to strings that outlive this call.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) };
    gpurun::main((0..count as usize).map(|index| OsStr::from_bytes(word(index).to_bytes()).into()).collect()).into()
}
