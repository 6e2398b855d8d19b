//! What needs no debug information, and what happens when any part of a file is damaged.

mod support;

use support::moves::moves;
use support::{Workshop, function};
use unsnarl_symbols::{Call, Cfa, CfaRegister, Error, Memory, Module, Registers, Search, Sought};

#[test]
fn kinds_of_file() {
    let workshop = Workshop::new();
    for (flags, is_static) in [("-pie", false), ("-no-pie", false), ("-static", true), ("-static-pie", true)]
    {
        let module = workshop.build(&format!("gcc -fPIE {flags} names.c"));
        assert_eq!((module.is_static(), module.has_symbols(), module.soname()), (is_static, true, None));
        assert!(module.extent().contains(&function(&module, "main").address));
    }
    let module = workshop.build("gcc -shared -fPIC -s -Wl,-soname,libnames.so.1 names.c");
    assert_eq!(
        (module.is_static(), module.has_symbols(), module.soname()),
        (false, false, Some("libnames.so.1"))
    );

    let mut bytes = std::fs::read(workshop.path("out")).unwrap();
    bytes[0x28..0x30].fill(0); // e_shoff
    std::fs::write(workshop.path("sectionless"), bytes).unwrap();
    assert_eq!(function(&workshop.open("sectionless"), "outer"), function(&module, "outer"));

    assert!(matches!(Module::open(workshop.path("names.c")), Err(Error::NotElf)));
    workshop.run("mkfifo pipe");
    assert!(matches!(Module::open(workshop.path("pipe")), Err(Error::Io(_))));
}

#[test]
fn the_c_library() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp") && line.contains("/libc.so")).unwrap();
    let fields: Vec<_> = line.split([' ', '-']).filter(|field| !field.is_empty()).collect();
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let module = Module::open(line.split_whitespace().last().unwrap()).unwrap();

    unsafe extern "C" {
        fn getpid() -> i32;
    }
    let (bias, getpid_here) = (module.bias(hex(fields[0]), hex(fields[4])).unwrap(), getpid as *const ());
    assert_eq!(function(&module, "getpid").address + bias, getpid_here as u64);
    assert!(function(&module, "strlen").indirect);
    let frame = module.frames(function(&module, "puts").address).pop().unwrap();
    assert!(frame.function.unwrap().ends_with("puts"));
    assert_eq!(frame.line.is_some(), module.has_debug_info());
}

#[test]
fn unwind_tables_of_stripped_files() {
    let workshop = Workshop::new();
    for (flags, register) in [
        ("", CfaRegister::Rsp),
        ("-static -Wl,--no-eh-frame-hdr", CfaRegister::Rsp),
        ("-fno-omit-frame-pointer", CfaRegister::Rbp),
    ] {
        let named = workshop.build(&format!("gcc -O2 {flags} names.c"));
        workshop.run("strip out -o stripped");
        let (module, split) = (workshop.open("stripped"), function(&named, "split"));
        let extent = module.function_extent(split.address + 5).unwrap();
        assert_eq!(
            (&extent.range, extent.is_fragment),
            (&(split.address..split.address + split.size), false)
        );
        assert!(module.function_extent(function(&named, "split.cold").address).unwrap().is_fragment);
        assert_eq!(module.frame_base(split.address), Some(Cfa { register: CfaRegister::Rsp, offset: 8 }));
        assert_eq!(module.frame_base(split.address + split.size / 2).unwrap().register, register);

        let rows = module.frame_bases(split.address);
        assert!(rows.iter().flat_map(|row| row.range.clone()).eq(extent.range));
        assert!(rows.iter().all(|row| module.frame_base(row.range.end - 1) == row.cfa));
    }
}

#[test]
fn modules_can_change_threads() {
    fn is_send<T: Send>() {}
    is_send::<Module>();
}

/// One block, in which every word points to the next.
struct Chain;

impl Memory for Chain {
    fn word(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_add(8) % 256)
    }

    fn block_at(&self, _: u64) -> Option<std::ops::Range<u64>> {
        Some(0..256)
    }
}

fn search_from(module: &Module, address: u64) {
    let call = Call { address, bias: 0, base: 128, registers: Registers::new([64; 16]) };
    module.caller_registers(&call, &Chain);
    let mut search = Search::new(200, Sought::Data, &Chain);
    for roots in module.locals(&call, &Chain).into_iter().chain([module.globals(&call, &Chain)]) {
        search.look_from(&roots, &());
    }
}

/// `UNSNARL_FUZZ_ROUNDS` makes this run for longer.
#[test]
fn damage_costs_only_answers() {
    let rounds = std::env::var("UNSNARL_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let workshop = Workshop::new();
    let original =
        workshop.build("gcc -g -O2 -fopenmp -shared -fPIC -DFROM_COMMAND_LINE(p)=*p atomics.c names.c");
    let moves: Vec<_> = original.functions().flat_map(|function| moves(&original, function)).collect();
    let (bytes, source) = (std::fs::read(workshop.path("out")).unwrap(), workshop.path("atomics.c"));
    let text = std::fs::read(&source).unwrap();
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for round in 0..rounds {
        let (mut bytes, mut text) = (bytes.clone(), text.clone());
        for _ in 0..1 << (round % 8) {
            let (at, length) = (below(bytes.len() - 8), [1, 1, 1, 8][below(4)]);
            bytes[at..at + length].fill([0, 0xff, below(256) as u8][below(3)]);
            let at = below(text.len());
            text[at] = b"(){}[];#\"*&.\n"[below(13)];
        }
        if round % 32 == 0 {
            bytes.truncate(below(bytes.len()));
        }
        std::fs::write(&source, text).unwrap();
        std::fs::write(workshop.path("damaged"), bytes).unwrap();
        let Ok(module) = Module::open(workshop.path("damaged")) else { continue };
        let _ = (module.extent(), module.soname(), module.is_static(), module.functions().count());
        for (instruction, access) in &moves {
            let at = instruction.ip();
            let _ = (
                module.frames(at),
                module.classify(at, *access),
                module.bias(0, at),
                module.code(at..at + 9),
            );
            let _ = (module.function_extent(at), module.frame_bases(at));
            search_from(&module, at);
        }
        for at in original.writable_ranges().flatten().step_by(12) {
            module.variable(at);
        }
    }
}
