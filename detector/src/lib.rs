//! The tool that turns what a program does into thread-error findings.
