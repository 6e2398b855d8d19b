//! The `%` sequences in Valgrind's file names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The whole run shares one file, so `%p` is the outermost process and `%n` is always 1.
pub(super) fn expand(pattern: &OsStr) -> Result<OsString, String> {
    let (mut name, mut rest) = (OsString::new(), pattern.as_bytes());
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        name.push(OsStr::from_bytes(&rest[..percent]));
        let (text, after): (OsString, _) = match &rest[percent + 1..] {
            [b'%', after @ ..] => ("%".into(), after),
            [b'p', after @ ..] => (std::process::id().to_string().into(), after),
            [b'n', after @ ..] => ("1".into(), after),
            [b'q', b'{', after @ ..] => {
                let end = after.iter().position(|&byte| byte == b'}').ok_or("`%q{` has no `}`")?;
                let variable = OsStr::from_bytes(&after[..end]);
                let unset = || format!("the environment variable {} is not set", variable.display());
                (std::env::var_os(variable).ok_or_else(unset)?, &after[end + 1..])
            }
            _ => return Err("expected `p`, `n`, `q{VARIABLE}` or `%` after `%`".to_owned()),
        };
        name.push(text);
        rest = after;
    }
    name.push(OsStr::from_bytes(rest));
    Ok(name)
}
