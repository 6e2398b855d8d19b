//! The `unsnarl` command.
//!
//! It has a C `main` because Rust's own start-up changes signal dispositions, and opens descriptors 0 to
//! 2 if they are closed; the guest must find both as they were.

#![cfg_attr(not(test), no_main)]

mod cli;
mod exit;
mod launch;
mod report;
mod valgrind;

use std::ffi::{c_char, c_int};

use cli::Command;
use vm::Handover;

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main(_: c_int, _: *const *const c_char, envp: *const *const c_char) -> c_int {
    std::panic::set_hook(Box::new(|panic| vm::internal_error(format_args!("{panic}"))));
    // SAFETY: this is `main`'s own argument, and no thread has been started.
    let start_up = unsafe { vm::StartUp::new(envp) };
    match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, flag, handover @ ..] if flag == Handover::FLAG => launch::after_exec(start_up, handover),
        args => match cli::parse(args) {
            Command::Run(args) => launch::new_run(start_up, args),
            Command::Report(args) => report::run(args),
        },
    }
}
