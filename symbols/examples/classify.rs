//! Prints the verdict on every move in a program: `cargo run --example classify PROGRAM`.

#[path = "../tests/support/moves.rs"]
mod moves;

use std::time::Instant;

use unsnarl_symbols::Module;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let module = Module::open(std::env::args_os().nth(1).ok_or("usage: classify PROGRAM")?)?;
    let moves: Vec<_> = module.functions().flat_map(|function| moves::moves(&module, function)).collect();
    let start = Instant::now();
    let verdicts: Vec<_> = moves.iter().map(|(at, access)| module.classify(at.ip(), *access)).collect();
    eprintln!("{} moves in {:?}", moves.len(), start.elapsed());
    for ((instruction, access), verdict) in moves.iter().zip(verdicts) {
        let frame = module.frames(instruction.ip()).into_iter().next().unwrap_or_default();
        let variable = access.global.and_then(|address| module.variable(address));
        println!(
            "{verdict:?}\t{:x}\t{instruction}\t{}\t{}:{}:{}\t{}",
            instruction.ip(),
            variable.map(|variable| variable.part.expression).unwrap_or_default(),
            frame.file.unwrap_or_default().display(),
            frame.line.unwrap_or(0),
            frame.column.unwrap_or(0),
            frame.function.unwrap_or_default(),
        );
    }
    Ok(())
}
