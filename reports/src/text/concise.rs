//! Function names short enough to read. The JSON has them whole.

use crate::frame::without_parameters;

/// A longer name loses its template arguments, and then its parameters.
const COMFORTABLE: usize = 60;
/// Arguments such as `<int>` say more than they cost.
const SHORT_ARGUMENTS: usize = 12;

const SPELLINGS: &[(&str, &str)] = &[
    ("(anonymous namespace)::", ""),
    ("[abi:cxx11]", ""),
    ("std::__cxx11::", "std::"),
    ("std::__1::", "std::"),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    // What an empty pack of template arguments leaves.
    (", , ", ", "),
    (", >", ">"),
    ("<, ", "<"),
    (", )", ")"),
    ("(, ", "("),
];

/// For a line of a stack.
pub(crate) fn signature(function: &str) -> String {
    // A name of C's, of which a large report has millions.
    if function.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return function.to_owned();
    }
    let mut name =
        SPELLINGS.iter().fold(function.to_owned(), |name, (long, short)| name.replace(long, short));
    if name.len() > COMFORTABLE {
        name = without_long_arguments(&name);
    }
    let name = as_lambda(&name).unwrap_or(name);
    let name = without_return_type(&name);
    let bare = without_parameters(name);
    if name.len() > COMFORTABLE && bare.len() + "(...)".len() < name.len() {
        format!("{bare}(...)")
    } else {
        name.to_owned()
    }
}

/// For a sentence.
pub(crate) fn name(function: &str) -> String {
    without_parameters(&signature(function)).to_owned()
}

/// For a library's function that the program called, whose types the calling line shows.
pub(crate) fn of_library(function: &str) -> String {
    without_long_arguments(without_parameters(function))
}

/// Each character that is a bracket or is outside all brackets, with its place and the depth outside it.
fn outline(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let (mut depth, mut operator_end) = (0usize, 0);
    name.char_indices().filter_map(move |(at, c)| {
        if let Some(rest) = name[at..].strip_prefix("operator") {
            let symbols = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">", " "];
            let symbol = symbols.into_iter().find(|symbol| rest.starts_with(symbol)).unwrap_or_default();
            operator_end = at + "operator".len() + symbol.len();
        }
        match c {
            _ if at < operator_end || c == '>' && name[..at].ends_with('-') => None,
            '<' | '(' | '{' | '[' => {
                depth += 1;
                Some((at, c, depth - 1))
            }
            '>' | ')' | '}' | ']' => {
                depth = depth.saturating_sub(1);
                Some((at, c, depth))
            }
            _ => (depth == 0).then_some((at, c, 0)),
        }
    })
}

fn without_long_arguments(name: &str) -> String {
    let (mut short, mut copied, mut open) = (String::new(), 0, None);
    for (at, c, depth) in outline(name) {
        match (c, open) {
            // Rust's `<Type as Trait>` is the name itself.
            ('<', None) if at > 0 && !name[at..].starts_with("<impl ") => open = Some((at, depth)),
            ('>', Some((start, outer))) if depth == outer => {
                if at - start > SHORT_ARGUMENTS {
                    short.extend([&name[copied..=start], "..."]);
                    copied = at;
                }
                open = None;
            }
            _ => {}
        }
    }
    short + &name[copied..]
}

/// Only a function template's name has one.
fn without_return_type(name: &str) -> &str {
    let before_parameters = outline(name).take_while(|&(_, c, depth)| (c, depth) != ('(', 0));
    let space = before_parameters.filter(|&(at, c, _)| c == ' ' && !name[at..].starts_with(" <")).last();
    space.filter(|&(at, ..)| name[at..].contains(">(")).map_or(name, |(at, ..)| &name[at + 1..])
}

/// `main::{lambda}`, however the compiler spells the call of a lambda in `main`.
fn as_lambda(name: &str) -> Option<String> {
    let separators: Vec<_> =
        outline(name).filter(|&(at, ..)| name[at..].starts_with("::")).map(|(at, ..)| at).collect();
    let &[.., call] = &separators[..] else { return None };
    let closure = separators.len().checked_sub(2).map_or(0, |index| separators[index] + 2);
    let is_closure = ["{lambda", "$_"].iter().any(|start| name[closure..].starts_with(start));
    if !is_closure || !name[call..].starts_with("::operator()") {
        return None;
    }
    let Some(outer) = name[..closure].strip_suffix("::") else { return Some("{lambda}".to_owned()) };
    let outer = outer.strip_prefix("auto ").or(outer.strip_prefix("void ")).unwrap_or(outer);
    Some(format!("{}::{{lambda}}", without_parameters(outer)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lambdas_are_named_by_their_function() {
        for (spelling, wanted) in [
            ("main::{lambda()#1}::operator()() const", "main::{lambda}"),
            ("main::$_0::operator()(int) const", "main::{lambda}"),
            ("main::{lambda}::operator()", "main::{lambda}"),
            ("Pool::start(int)::{lambda(char)#2}::operator()(char) const", "Pool::start::{lambda}"),
            ("auto run()::{lambda(auto:1)#1}::operator()<int>(int) const", "run::{lambda}"),
            ("Functor::operator()(int)", "Functor::operator()(int)"),
        ] {
            assert_eq!(signature(spelling), wanted);
        }
    }

    #[test]
    fn long_names_lose_arguments_and_then_parameters() {
        let string = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        for (long, wanted) in [
            (format!("greet({string} const&)"), "greet(std::string const&)"),
            (
                format!("std::vector<{string}, std::allocator<{string} > >::push_back({string}&&)"),
                "std::vector<...>::push_back(std::string&&)",
            ),
            (
                format!(
                    "bool app::operator<< <std::pair<{string}, {string} > >(Log&, std::map<int, {string} >)"
                ),
                "app::operator<< <...>(Log&, std::map<...>)",
            ),
            ("make<Session, >(int, )".to_owned(), "make<Session>(int)"),
            ("void fill<int>(int*)".to_owned(), "fill<int>(int*)"),
            ("operator new(unsigned long)".to_owned(), "operator new(unsigned long)"),
            (format!("Cache::update({})", ["unsigned long"; 6].join(", ")), "Cache::update(...)"),
            (
                "<alloc::vec::Vec<app::Entry, alloc::alloc::Global> as core::ops::Drop>::drop".to_owned(),
                "<alloc::vec::Vec<...> as core::ops::Drop>::drop",
            ),
        ] {
            assert_eq!(signature(&long), wanted);
        }
    }

    #[test]
    fn unbalanced_names_pass_through() {
        for odd in ["", "::", ":::operator()", ">>é<", "a<b(", "{lambda", "operator"] {
            assert_eq!(name(odd), odd);
        }
    }
}
