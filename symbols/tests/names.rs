//! Frames and variables, from debug information in each of its forms.

mod support;

use support::moves::moves;
use support::{Workshop, available, function};
use unsnarl_symbols::{Module, Variable};

fn variable_named(module: &Module, name: &str) -> (u64, Variable) {
    let mut variables = module.writable_ranges().flatten().filter_map(|at| Some((at, module.variable(at)?)));
    variables.find(|(_, variable)| variable.name == name).unwrap_or_else(|| panic!("no {name}"))
}

/// Runs the commands, which leave `out`, a build of `names.c`.
fn check(commands: &[&str]) {
    if !commands.iter().all(|command| available(command)) {
        return;
    }
    let workshop = Workshop::new();
    commands.iter().for_each(|command| workshop.run(command));
    let module = workshop.open("out");
    assert!(module.has_debug_info(), "{commands:?}");

    let (cache, whole) = variable_named(&module, "cache");
    assert_eq!(whole.size, 8 + 8 * 24);
    let path = |address| module.variable(address).unwrap().part.expression;
    assert_eq!(path(cache + 8 + 3 * 24 + 9), "cache.entries[3].hits", "{commands:?}");
    assert_eq!(path(cache + 8 + 12), "cache.entries[0].dirty", "{commands:?}");
    assert_eq!(path(cache + 8 + 16), "cache.entries[0].either");
    assert_eq!(path(cache + 5), "cache");
    assert_eq!(path(variable_named(&module, "grid").0 + 2 * 13), "grid[2][3]");
    assert_eq!(path(variable_named(&module, "calls").0 + 4), "calls[1]");

    let (store, _) = moves(&module, function(&module, "outer"))[0];
    let frames = module.frames(store.ip());
    let summary: Vec<_> = frames.iter().map(|f| (f.function.as_deref(), f.line, f.inlined)).collect();
    assert_eq!(summary, [(Some("inner"), Some(7), true), (Some("outer"), Some(11), false)], "{commands:?}");
    assert!(frames.iter().all(|frame| frame.file == Some(workshop.path("names.c"))), "{frames:?}");
    assert_eq!(frames[1].column, Some(5));
}

#[test]
fn each_compiler_version_and_split() {
    for compiler in ["gcc", "clang-19"] {
        for flags in ["-O0", "-O2", "-gdwarf-4", "-gsplit-dwarf -O2", "-gsplit-dwarf -gdwarf-4 -O2"] {
            check(&[&format!("{compiler} -g {flags} -c names.c"), "gcc names.o -o out"]);
        }
    }
    check(&["gcc -g -O2 -flto -rdynamic names.c -o out"]);
    check(&["gcc -g -O2 -static names.c -o out"]);
}

#[test]
fn one_unit_among_several() {
    for compiler in ["gcc", "clang-19"] {
        let other = format!(
            "{compiler} -g -c names.c -Dmain=f -Dsplit=e -Douter=g -Dcount=h -Dcache=i -Dgrid=j -Dsink=k -Dcalls=l"
        );
        let ours = format!("{compiler} -g -c names.c");
        let rename = "objcopy --wildcard --localize-symbol=? other.o";
        check(&[&format!("{other} -o other.o"), rename, &ours, "gcc other.o other.o names.o other.o -o out"]);
    }
}

#[test]
fn compressed() {
    for format in ["zlib", "zlib-gnu", "zstd"] {
        check(&["gcc -g -O2 names.c -o out", &format!("objcopy --compress-debug-sections={format} out")]);
    }
}

#[test]
fn packaged() {
    check(&["gcc -g -gdwarf-4 -gsplit-dwarf -c names.c", "gcc names.o -o out", "dwp -e out", "rm names.dwo"]);
    let build = "clang-19 -g -O2 -gsplit-dwarf -c names.c";
    check(&[build, "gcc names.o -o out", "llvm-dwp-19 -e out -o out.dwp", "rm names.dwo"]);
}

#[test]
fn supplementary() {
    for dwz in ["dwz", "dwz --dwarf-5"] {
        check(&["gcc -g -O2 names.c -o out", "cp out twin", &format!("{dwz} -m common out twin")]);
    }
}

#[test]
fn separate() {
    let separate = "objcopy --only-keep-debug out out.debug";
    let strip = "objcopy --strip-all --add-gnu-debuglink=out.debug out";
    for id in ["sha1", "none"] {
        let build = format!("gcc -g -O2 -rdynamic -Wl,--build-id={id} names.c -o out");
        check(&[&build, separate, strip]);

        let workshop = Workshop::new();
        for command in [&build, separate, strip, "gcc -g -O0 names.c -o out.debug"] {
            workshop.run(command);
        }
        assert!(!workshop.open("out").has_debug_info(), "a stale debug file was used");
    }
}

#[test]
fn symbols_alone() {
    let module = Workshop::new().build("gcc -O2 names.c");
    let frames = module.frames(function(&module, "outer").address + 1);
    assert_eq!((frames.len(), frames[0].function.as_deref(), frames[0].line), (1, Some("outer"), None));
    let variable = module.variable(variable_named(&module, "cache").0 + 20).unwrap();
    assert_eq!((variable.part.expression.as_str(), variable.offset), ("cache", 20));
    assert_eq!(module.frames(0), []);
}

#[test]
fn cpp_and_rust() {
    let workshop = Workshop::new();
    let cpp = "#include <array>\n#include <vector>
        namespace app { struct Base { long id; }; struct Pool : Base { std::array<int, 4> a; std::vector<int> v; } pool; }
        int main() {}";
    std::fs::write(workshop.path("pool.cpp"), cpp).unwrap();
    let module = workshop.build("g++ -g pool.cpp");
    let (pool, _) = variable_named(&module, "app::pool");
    let paths = [0, 12, 32].map(|offset| module.variable(pool + offset).unwrap().part.expression);
    assert_eq!(paths, ["app::pool.id", "app::pool.a[1]", "app::pool.v"]);

    let rust = "#[repr(C)] pub struct Pool(u64, [std::cell::Cell<u32>; 4]);
        #[used] static mut POOL: Pool = Pool(1, [const { std::cell::Cell::new(0) }; 4]);
        fn main() {}";
    std::fs::write(workshop.path("app.rs"), rust).unwrap();
    let module = workshop.build("rustc -g app.rs");
    assert_eq!(
        module.variable(variable_named(&module, "app::POOL").0 + 12).unwrap().part.expression,
        "app::POOL.1[1]"
    );
    let main = module.functions().find(|function| function.name.contains("3app4main")).unwrap();
    let frame = module.frames(main.address).remove(0);
    assert_eq!((frame.function.as_deref(), frame.line), (Some("app::main"), Some(3)));
}
