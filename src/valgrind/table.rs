//! What each of Valgrind's options means here.

pub(super) enum Meaning {
    /// We have it under the same name.
    Same,
    /// The translation looks at its last value, under this key.
    Setting(&'static str),
    /// It tunes Valgrind's engine or the layout of its text.
    Nothing,
    /// It is Memcheck's, whose options scripts tend to pass to every tool.
    Memcheck,
}

const SAME: &str = "error-exitcode suppressions gen-suppressions xml-user-comment";

const SETTINGS: &str = "tool version xml trace-children trace-children-skip track-lockorders \
    free-is-write exit-on-first-error error-markers";

/// Options that replace each other, with the key that they share.
const RIVALS: &[(&str, &str)] = &[
    ("verbosity", "q quiet v verbose"),
    ("log", "log-file log-fd log-socket"),
    ("xml-destination", "xml-file xml-fd xml-socket"),
];

/// Options that would change the result: the one value that we can honour, if any, and what we lack.
pub(super) const LACKED: &[(&str, Option<&str>, &str)] = &[
    ("check-cond-signal-mutex", Some("no"), "does not report a signal without the mutex"),
    ("report-signal-unlocked", Some("no"), "does not report a signal without the mutex"),
    ("track-destroy", Some("no"), "does not report locks that are never destroyed"),
    ("exclusive-threshold", None, "does not time locks"),
    ("shared-threshold", None, "does not time locks"),
    ("check-stack-refs", Some("yes"), "always checks stacks"),
    ("check-stack-var", Some("yes"), "always checks stacks"),
    ("track-fds", Some("no"), "does not report leaked descriptors"),
    ("modify-fds", Some("no"), "does not choose the program's descriptors"),
    ("trace-children-skip-by-arg", None, "skips children by name alone, with --trace-children-skip"),
    ("vgdb-error", None, "has no gdbserver to wait for"),
    ("vgdb-stop-at", Some("none"), "has no gdbserver to wait for"),
    ("require-text-symbol", None, "does not check for symbols"),
    ("alignment", Some("16"), "leaves the program its own allocator"),
];

const NOTHING: &[&str] = &[
    // The core's text.
    "s d show-error-list time-stamp demangle num-callers error-limit show-below-main fullpath-after input-fd \
     merge-recursive-frames show-emwarns sigill-diagnostics default-suppressions child-silent-after-fork",
    // Debug information.
    "read-var-info read-inline-info keep-debuginfo extra-debuginfo-path debuginfo-server enable-debuginfod \
     allow-mismatched-debuginfo dsymutil unw-stack-scan-thresh unw-stack-scan-frames",
    // The engine.
    "fair-sched scheduling-quantum smc-check sim-hints kernel-variant soname-synonyms run-libc-freeres \
     run-cxx-freeres max-threads max-stackframe max-guard-pages main-stacksize valgrind-stacksize \
     num-transtab-sectors avg-transtab-entry-size aspace-minaddr resync-filter redzone-size \
     realloc-zero-bytes-frees xtree-memory xtree-memory-file vgdb vgdb-poll vgdb-prefix vgdb-shadow-registers",
    // Helgrind and DRD.
    "history-level history-backtrace-size conflict-cache-size delta-stacktrace \
     ignore-thread-creation first-race-only show-confl-seg show-stack-usage segment-merging \
     segment-merging-interval join-list-vol ptrace-addr trace-addr trace-alloc trace-barrier trace-cond \
     trace-fork-join trace-hb trace-mutex trace-rwlock trace-semaphore",
];

const MEMCHECK: &str = "leak-check leak-resolution leak-check-heuristics show-leak-kinds errors-for-leak-kinds show-reachable \
     show-possibly-lost xtree-leak xtree-leak-file undef-value-errors track-origins partial-loads-ok \
     expensive-definedness-checks freelist-vol freelist-big-blocks workaround-gcc296-bugs ignore-ranges \
     ignore-range-below-sp malloc-fill free-fill keep-stacktraces show-mismatched-frees show-realloc-size-zero";

/// `None` if it is not an option of Valgrind's.
pub(super) fn meaning(name: &str) -> Option<Meaning> {
    let find = |list: &'static str| list.split_whitespace().find(|&known| known == name);
    let rival = || RIVALS.iter().find_map(|&(key, names)| find(names).and(Some(key)));
    let lacked = || LACKED.iter().find_map(|(known, ..)| find(known));
    (find(SETTINGS).or_else(rival).or_else(lacked).map(Meaning::Setting))
        .or_else(|| find(SAME).map(|_| Meaning::Same))
        .or_else(|| find(MEMCHECK).map(|_| Meaning::Memcheck))
        .or_else(|| NOTHING.iter().copied().find_map(find).map(|_| Meaning::Nothing))
}
