//! The stand-in for Valgrind: one translation of its command line onto ours.
//!
//! Invariant: an option is translated, or is known to change nothing here, or is refused by name. One that
//! is not Valgrind's is left to our own parser, so ours may be mixed in, in the form `--name=value`.

mod defaults;
mod file_names;
mod table;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use reports::ValgrindManners;

use crate::exit::fail;
use table::Meaning;

/// Valgrind's status for a bad option or file.
pub const USAGE: i32 = 1;

const TOOLS: [&str; 2] = ["helgrind", "drd"];
/// The release whose options the table has. Build systems compare it with their minimum.
const VERSION: &str = "3.27.1";

pub struct Translation {
    /// Where Valgrind's defaults differ from ours.
    pub presets: Vec<OsString>,
    pub args: Vec<OsString>,
    pub manners: ValgrindManners,
}

/// `None` unless we were started as `valgrind`, or given one of its thread tools.
pub fn translate(name: &OsStr, args: &[OsString]) -> Option<Translation> {
    let is_option = |word: &&OsString| word.as_bytes().starts_with(b"-") && *word != "--";
    let (options, rest) = args.split_at(args.iter().take_while(is_option).count());
    let names_tool = |word| tool_named_by(word).is_some_and(|tool| TOOLS.contains(&tool));
    if Path::new(name).file_name() != Some("valgrind".as_ref()) && !options.iter().any(names_tool) {
        return None;
    }
    let command = rest.strip_prefix(&["--".into()]).unwrap_or(rest);
    let words: Vec<_> = defaults::words().chain(options.iter().cloned()).collect();
    let translation = Options::gather(&words).and_then(|options| options.translate(command));
    Some(translation.unwrap_or_else(|error| fail(error, USAGE)))
}

/// Our parser's complaint misleads if it comes of a value that was written as a word of its own, since
/// Valgrind's options end at the first such word.
pub fn cause_of(error: &clap::Error, is_standing_in: bool) -> Option<String> {
    let value =
        error.get(ContextKind::InvalidValue).filter(|_| error.kind() == ErrorKind::InvalidValue)?.to_string();
    let option = error.get(ContextKind::InvalidArg)?.to_string();
    let option = option.split(' ').next()?;
    let rule = "as Valgrind's stand-in, unsnarl takes each option as one word, `--name=value`";
    match &*value {
        tool if option == "--tool" && TOOLS.contains(&tool) && !is_standing_in => {
            Some(format!("{rule}; write --tool={tool} and every other option so, on the command line"))
        }
        "" if is_standing_in => Some(format!("{option} has no value: {rule}")),
        _ => None,
    }
}

fn tool_named_by(word: &OsString) -> Option<&str> {
    word.to_str()?.strip_prefix("--tool=")
}

#[derive(Default)]
struct Options<'a> {
    /// The name and value of the last option under each key of the table.
    last: BTreeMap<&'static str, (&'a str, &'a OsStr)>,
    /// Those that are the same in our own command line.
    own: Vec<OsString>,
}

impl<'a> Options<'a> {
    fn gather(words: &'a [OsString]) -> Result<Self, String> {
        let named_tool = words.iter().rev().find_map(tool_named_by);
        let tool = named_tool.unwrap_or(TOOLS[0]);
        let mut options = Self::default();
        for word in words {
            let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            let (name, value) = (halves.next().and_then(OsStr::to_str).unwrap_or_default(), halves.next());
            let name = match name.trim_start_matches('-').split_once(':') {
                _ if !name.starts_with('-') => return Err(format!("{word:?} is not an option")),
                Some((prefix, _)) if prefix != tool => continue,
                Some((_, name)) => name,
                None => name.trim_start_matches('-'),
            };
            match (table::meaning(name), value) {
                // With no tool named, Valgrind would run Memcheck, and the caller relies on its checks.
                (Some(Meaning::Memcheck), Some(value)) if named_tool.is_none() && value != "no" => {
                    return Err(format!(
                        "--{name}={} is Memcheck's, and unsnarl checks neither leaks nor other memory errors; \
                         to check threads alone, add --tool=helgrind",
                        value.display()
                    ));
                }
                (Some(Meaning::Nothing | Meaning::Memcheck), _) => {}
                (Some(Meaning::Setting(key)), _) => {
                    _ = options.last.insert(key, (name, value.unwrap_or_default()))
                }
                (Some(Meaning::Same), Some(value)) => options.own.push(option(name, value)),
                (Some(Meaning::Same), None) => return Err(format!("--{name} needs `=` and a value")),
                (None, _) => options.own.push(word.clone()),
            }
        }
        Ok(options)
    }

    fn value(&self, key: &str) -> Option<&'a OsStr> {
        self.last.get(key).map(|&(_, value)| value)
    }

    fn is_on(&self, key: &str, default: bool) -> Result<bool, String> {
        match self.value(key).map(OsStr::as_bytes) {
            None => Ok(default),
            Some(b"yes") => Ok(true),
            Some(b"no") => Ok(false),
            Some(_) => Err(format!("--{key} takes `=yes` or `=no`")),
        }
    }

    /// From `--log-file` or `--log-fd`, say, whichever came last.
    fn destination(&self, key: &str) -> Result<Option<OsString>, String> {
        let Some(&(name, value)) = self.last.get(key) else { return Ok(None) };
        match name.split_once('-').unwrap_or_default() {
            (_, "file") => {
                file_names::expand(value).map(Some).map_err(|problem| format!("--{name}: {problem}"))
            }
            (_, "fd") => Ok(Some(Path::new("/dev/fd").join(value).into())),
            (output, _) => Err(format!("--{name} is not supported; use --{output}-file or --{output}-fd")),
        }
    }

    fn translate(self, command: &[OsString]) -> Result<Translation, String> {
        if self.value("version").is_some() {
            println!("valgrind-{VERSION} (unsnarl {})", env!("CARGO_PKG_VERSION"));
            std::process::exit(0);
        }
        self.refuse_what_we_lack()?;
        // Unless it is asked to, Valgrind leaves the program's status alone.
        let mut presets = vec![option("error-exitcode", "0")];
        let mut args = Vec::new();
        args.extend(self.destination("log")?.map(|path| option("log-file", path)));
        if self.is_on("xml", false)? {
            let path =
                self.destination("xml-destination")?.ok_or("--xml=yes needs --xml-file or --xml-fd")?;
            args.push(option("xml", path));
            // The XML takes the place of the text.
            presets.push(option("log-file", "/dev/null"));
        }
        let traces = self.is_on("trace-children", false)?;
        let skipped =
            if traces { self.value("trace-children-skip").unwrap_or_default() } else { "*".as_ref() };
        let globs = skipped.as_bytes().split(|&byte| byte == b',').filter(|glob| !glob.is_empty());
        args.extend(globs.map(|glob| option("skip-child", OsStr::from_bytes(glob))));
        if !self.is_on("track-lockorders", true)? {
            args.push(option("exclude-kind", "lock-order"));
        }
        if !self.is_on("free-is-write", true)? {
            args.push(option("exclude-kind", "use-after-free"));
        }
        if self.is_on("exit-on-first-error", false)? {
            args.push("--exit-on-first-error".into());
        }
        let markers = self.value("error-markers").unwrap_or_default().to_string_lossy();
        let (before, after) = markers.split_once(',').unwrap_or((&markers, ""));
        let quiet = self.last.get("verbosity").is_some_and(|(name, _)| name.starts_with('q'));
        let manners = ValgrindManners { quiet, markers: [before, after].map(str::to_owned) };
        args.extend(self.own.into_iter().chain(["--".into()]).chain(command.iter().cloned()));
        Ok(Translation { presets, args, manners })
    }

    fn refuse_what_we_lack(&self) -> Result<(), String> {
        if let Some(tool) = self.value("tool").filter(|tool| !TOOLS.iter().any(|ours| tool == ours)) {
            let tool = tool.display();
            return Err(format!(
                "--tool={tool} is not supported: unsnarl stands in for --tool=helgrind and --tool=drd"
            ));
        }
        for (name, harmless, lack) in table::LACKED {
            if let Some(value) = self.value(name).filter(|value| Some(*value) != harmless.map(OsStr::new)) {
                return Err(format!("--{name}={} is not supported: unsnarl {lack}", value.display()));
            }
        }
        Ok(())
    }
}

fn option(name: &str, value: impl AsRef<OsStr>) -> OsString {
    [format!("--{name}=").as_ref(), value.as_ref()].into_iter().collect()
}
