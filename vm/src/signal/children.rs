//! The children of a process whose time has run out.
//!
//! Invariant: a process is killed only if `/proc` shows it to descend from this one.

use std::fs;
use std::time::{Duration, Instant};

use syscalls::Sysno;

use crate::host::call::call;

const POLL: Duration = Duration::from_millis(2);

/// `process` is a name in `/proc`. Empty if that is missing, or numbers processes as another namespace does.
pub(super) fn of(process: &str) -> Vec<u32> {
    if !fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string()) {
        return Vec::new();
    }
    let tasks = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists: String = tasks.flat_map(|task| fs::read_to_string(task.path().join("children"))).collect();
    lists.split_whitespace().flat_map(str::parse).collect()
}

/// Waits for the children that end by themselves, and kills those that have no engine to end them.
pub(super) fn see_off(strangers: &[u32], patience: Duration) {
    let start = Instant::now();
    loop {
        let mut left = of("self");
        left.retain(|child| !strangers.contains(child) && !reap(*child));
        let is_late = start.elapsed() > patience;
        left.iter().copied().filter(|&child| is_late || runs_natively(child)).for_each(kill_with_descendants);
        if left.is_empty() || is_late {
            return;
        }
        std::thread::sleep(POLL);
    }
}

/// Returns whether the child is gone.
fn reap(child: u32) -> bool {
    call(Sysno::wait4, [child.into(), 0, (libc::WNOHANG | libc::__WALL) as u64, 0]) != Ok(0)
}

fn runs_natively(child: u32) -> bool {
    let [own, other] =
        ["thread-self".to_owned(), child.to_string()].map(|id| fs::read_link(format!("/proc/{id}/exe")));
    matches!((own, other), (Ok(own), Ok(other)) if own != other)
}

fn kill_with_descendants(child: u32) {
    let mut doomed = vec![child];
    while let Some(process) = doomed.pop() {
        // Stopped, it can neither start a child nor reap one, whose number might then be reused.
        let send = |signal: i32| call(Sysno::kill, [process.into(), signal as u64]);
        if send(libc::SIGSTOP).is_ok() {
            doomed.extend(of(&process.to_string()));
            let _ = send(libc::SIGKILL);
        }
    }
}
