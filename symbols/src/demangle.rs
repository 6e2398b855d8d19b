//! Linker names as their programmers wrote them.
//!
//! Invariant: the result is bounded, though back-references let a short name expand exponentially.

use std::fmt::{self, Write};

const LONGEST_NAME: usize = 16 << 10;

/// Demangles a Rust or C++ name, dropping Rust's hash and the suffix of a compiler's clone (`.cold`).
/// Any other name comes back as it is.
pub fn demangle(name: &str) -> String {
    rust(name).or_else(|| cpp(name)).unwrap_or_else(|| name.to_owned())
}

pub fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

fn rust(name: &str) -> Option<String> {
    // The older scheme uses dots inside names too, but always ends in `E`.
    let end = if name.starts_with("_R") { name.find('.') } else { name.rfind("E.").map(|at| at + 1) };
    let parse = |name| rustc_demangle::try_demangle(name).ok();
    let name = is_mangled(name).then_some(name)?;
    let symbol = end.and_then(|end| parse(&name[..end])).or_else(|| parse(name))?;
    let mut out = Bounded::default();
    write!(out, "{symbol:#}").ok()?;
    Some(out.0)
}

fn cpp(name: &str) -> Option<String> {
    let name = name.starts_with("_Z").then_some(name)?.split('.').next()?;
    let mut out = Bounded::default();
    cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut out, &Default::default()).ok()?;
    Some(out.0)
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST_NAME {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language() {
        assert_eq!(demangle("_ZN5cache3getEi"), "cache::get(int)");
        assert_eq!(demangle("_ZN5cache3getEi.cold"), "cache::get(int)");
        assert_eq!(demangle("_ZN5cache3get17h0123456789abcdefE"), "cache::get");
        assert_eq!(demangle("_RNvCs1234_5cache3get"), "cache::get");
        assert_eq!(demangle("_RNvCs1234_5cache4HITS.0"), "cache::HITS");
        assert_eq!(demangle("_ZN5cache4HITS17h0123456789abcdefE.0"), "cache::HITS");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Zbroken"), "_Zbroken");
    }
}
