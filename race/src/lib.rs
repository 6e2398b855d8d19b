//! Happens-before race detection on vector clocks and shadow memory.
