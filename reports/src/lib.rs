//! Findings as data, their filters and their output formats.
