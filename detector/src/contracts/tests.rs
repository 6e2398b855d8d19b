use std::collections::HashSet;

use super::*;

#[derive(Clone, Copy)]
enum Arg<'a> {
    Buffer(&'a [u8]),
    Int(u64),
}
use Arg::{Buffer, Int};

/// The accesses, as `r0:2..5` for a read of bytes 2 to 4 of the first argument.
fn accesses(function: &str, args: &[Arg]) -> String {
    // Padded, so that the end of one buffer is never the start of another.
    let buffers = Vec::from_iter(args.iter().map(|arg| match arg {
        Buffer(bytes) => [bytes, &[0xee; 32][..]].concat(),
        Int(_) => Vec::new(),
    }));
    let mut values = [0; 6];
    for (index, arg) in args.iter().enumerate() {
        values[index] = if let Int(value) = arg { *value } else { buffers[index].as_ptr() as u64 };
    }
    let mut seen = Vec::new();
    FUNCTIONS.iter().find(|row| row.0 == function).unwrap().1.accesses(&values, |kind, at, len| {
        let index = buffers.iter().position(|bytes| bytes.as_ptr_range().contains(&(at.0 as _))).unwrap();
        let (kind, start) = (if kind == AccessKind::Read { 'r' } else { 'w' }, at.0 - values[index]);
        seen.push(format!("{kind}{index}:{start}..{}", start + len));
    });
    seen.join(" ")
}

#[track_caller]
fn check(function: &str, args: &[Arg], expected: &str) {
    assert_eq!(accesses(function, args), expected);
}

fn wide(text: &str) -> Vec<u8> {
    text.chars().flat_map(|element| u32::from(element).to_le_bytes()).collect()
}

const OUT: Arg = Buffer(b"");
const HELLO: Arg = Buffer(b"hello\0");
const ALL: Arg = Int(u64::MAX);

#[test]
fn copies_and_fills() {
    check("memcpy", &[OUT, HELLO, Int(3)], "r1:0..3 w0:0..3");
    check("memcpy", &[Int(0), Int(0), Int(0)], "");
    check("bcopy", &[HELLO, OUT, Int(3)], "r0:0..3 w1:0..3");
    check("memccpy", &[OUT, HELLO, Int(b'l'.into()), ALL], "r1:0..3 w0:0..3");
    check("memccpy", &[OUT, HELLO, Int(b'z'.into()), Int(4)], "r1:0..4 w0:0..4");
    check("memset", &[OUT, Int(1), Int(7)], "w0:0..7");
    check("memset", &[ALL, Int(1), Int(7)], "");
    check("explicit_bzero", &[OUT, Int(7)], "w0:0..7");
    check("wmemset", &[OUT, Int(1), Int(2)], "w0:0..8");
}

#[test]
fn a_long_fill_is_kept_whole() {
    check("memset", &[Buffer(&[1; 100_000]), Int(0), Int(100_000)], "w0:0..100000");
}

#[test]
fn string_copies() {
    check("strcpy", &[OUT, HELLO], "r1:0..6 w0:0..6");
    check("strncpy", &[OUT, HELLO, Int(9)], "r1:0..6 w0:0..9");
    check("strncpy", &[OUT, HELLO, Int(5)], "r1:0..5 w0:0..5");
    check("strlcpy", &[OUT, HELLO, Int(3)], "r1:0..6 w0:0..3");
    check("strlcpy", &[OUT, HELLO, Int(0)], "r1:0..6");
    check("strcat", &[HELLO, HELLO], "r0:0..6 r1:0..6 w0:5..11");
    check("strncat", &[HELLO, HELLO, Int(2)], "r0:0..6 r1:0..2 w0:5..8");
    check("strlcat", &[HELLO, HELLO, Int(8)], "r0:0..6 r1:0..6 w0:5..8");
    check("strlcat", &[HELLO, HELLO, Int(4)], "r0:0..4 r1:0..6");
    check("wcscat", &[Buffer(&wide("\u{100}\0")), Buffer(&wide("ab\0"))], "r0:0..8 r1:0..12 w0:4..16");
}

#[test]
fn comparisons_end_at_the_first_difference() {
    check("memcmp", &[Buffer(b"a\0cd"), Buffer(b"a\0xd"), ALL], "r0:0..3 r1:0..3");
    check("memcmp", &[Buffer(b"a\0cd"), Buffer(b"a\0xd"), Int(4)], "r0:0..4 r1:0..4");
    check("memcmp", &[HELLO, HELLO, Int(4)], "r0:0..4 r1:0..4");
    check("strcmp", &[HELLO, HELLO], "r0:0..6 r1:0..6");
    check("strncmp", &[HELLO, Buffer(b"help\0"), ALL], "r0:0..4 r1:0..4");
    check("strcasecmp", &[HELLO, Buffer(b"HELP\0")], "r0:0..4 r1:0..4");
    check("strncasecmp", &[HELLO, Buffer(b"HELLO\0"), Int(2)], "r0:0..2 r1:0..2");
    let (a, b) = (wide("a\u{100}c\0"), wide("a\u{200}c\0"));
    check("wmemcmp", &[Buffer(&a), Buffer(&b), ALL], "r0:0..8 r1:0..8");
    check("wcscmp", &[Buffer(&a), Buffer(&a)], "r0:0..16 r1:0..16");
}

#[test]
fn searches_end_at_the_match() {
    let (l, z) = (Int(0x100 + u64::from(b'l')), Int(b'z'.into()));
    check("strlen", &[HELLO], "r0:0..6");
    check("strnlen", &[HELLO, Int(5)], "r0:0..5");
    check("memchr", &[HELLO, l, ALL], "r0:0..3");
    check("memchr", &[HELLO, z, Int(8)], "r0:0..8");
    check("rawmemchr", &[HELLO, l], "r0:0..3");
    check("memrchr", &[HELLO, l, Int(5)], "r0:3..5");
    check("memrchr", &[Buffer(&[1; 200]), z, Int(200)], "r0:0..200");
    check("strchr", &[HELLO, l], "r0:0..3");
    check("strchr", &[HELLO, z], "r0:0..6");
    check("strrchr", &[HELLO, l], "r0:0..6");
    check("wcschr", &[Buffer(&wide("l\u{16c}x\0")), l], "r0:0..8");
    check("strspn", &[HELLO, Buffer(b"eh\0")], "r0:0..3 r1:0..3");
    check("strpbrk", &[HELLO, Buffer(b"\xffo\0")], "r0:0..5 r1:0..3");
    check("strcspn", &[HELLO, Buffer(b"\0")], "r0:0..6 r1:0..1");
}

#[test]
fn substring_searches_end_with_the_match() {
    check("strstr", &[HELLO, Buffer(b"ll\0")], "r0:0..4 r1:0..3");
    check("strstr", &[HELLO, Buffer(b"LL\0")], "r0:0..6 r1:0..3");
    check("strcasestr", &[HELLO, Buffer(b"LL\0")], "r0:0..4 r1:0..3");
    check("strstr", &[HELLO, Buffer(b"\0")], "r1:0..1");
    check("strstr", &[Buffer(b"h\0"), HELLO], "r0:0..2 r1:0..2");
    check("wcsstr", &[Buffer(&wide("hello\0")), Buffer(&wide("el\0"))], "r0:0..12 r1:0..12");
    check("memmem", &[Buffer(b"a\0b\0c"), Int(5), Buffer(b"b\0"), Int(2)], "r0:0..4 r2:0..2");
    check("memmem", &[HELLO, Int(5), Buffer(b"z"), Int(1)], "r0:0..5 r2:0..1");
    check("memmem", &[HELLO, Int(5), HELLO, ALL], "");
}

#[test]
fn a_repetitive_search_is_not_quadratic() {
    let text = |len| [&vec![b'a'; len][..], b"b\0"].concat();
    check("strstr", &[Buffer(&text(1_000_000)), Buffer(&text(500_000))], "r0:0..1000001 r1:0..500002");
}

#[test]
fn each_function_has_one_row() {
    let mut names = HashSet::new();
    for name in FUNCTIONS.iter().map(|row| row.0).chain(HIDDEN_STATE.iter().map(|row| row.0)) {
        assert!(names.insert(name), "{name}");
    }
}
