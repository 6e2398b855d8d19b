//! Runs an x86-64 Linux program under a JIT, for a tool to observe.
