//! Functions, lines and variables, read lazily from ELF and DWARF.
