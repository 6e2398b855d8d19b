//! Lock ownership, lock order, deadlock cycles and misuse.
