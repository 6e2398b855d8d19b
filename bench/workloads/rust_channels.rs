// A log analyser. Producers send batches of lines down a bounded channel; workers, which share
// its receiver, parse them and merge what they find into one map.
//
// bench: stresses = "Rust: channels, Arc<Mutex>, HashMap and strings freed by another thread"
// bench: group = "rust"

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::{env, thread};

const PRODUCERS: u64 = 2;
const WORKERS: usize = 3;
const BATCHES: usize = 2400;
const LINES: usize = 50;

#[derive(Default)]
struct Traffic {
    requests: u64,
    errors: u64,
    bytes: u64,
}

fn below(seed: &mut u64, limit: u64) -> u64 {
    *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*seed >> 33) % limit
}

fn log_line(seed: &mut u64) -> String {
    let rarity = 1 + below(seed, 3000);
    let status = if below(seed, 20) == 0 { 503 } else { 200 };
    format!("GET /articles/{}?page={} {status} {}", below(seed, rarity), below(seed, 9), below(seed, 50_000))
}

fn parse(line: &str) -> Option<(&str, u16, u64)> {
    let mut fields = line.split_whitespace().skip(1);
    let (path, _query) = fields.next()?.split_once('?')?;
    Some((path, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

fn record(totals: &Mutex<HashMap<String, Traffic>>, batch: &[String]) {
    let requests: Vec<_> = batch.iter().map(|line| parse(line).expect("a well-formed line")).collect();
    let mut totals = totals.lock().unwrap();
    for (path, status, bytes) in requests {
        let traffic = totals.entry(path.to_owned()).or_default();
        traffic.requests += 1;
        traffic.errors += u64::from(status >= 500);
        traffic.bytes += bytes;
    }
}

fn main() {
    let scale: usize = env::args().nth(1).map_or(1, |text| text.parse().expect("a scale"));
    let (sender, receiver) = mpsc::sync_channel::<Vec<String>>(16);
    let receiver = Arc::new(Mutex::new(receiver));
    let totals = Arc::new(Mutex::new(HashMap::new()));

    let mut threads = Vec::new();
    for mut seed in 0..PRODUCERS {
        let sender = sender.clone();
        threads.push(thread::spawn(move || {
            for _ in 0..BATCHES * scale {
                let batch: Vec<_> = (0..LINES).map(|_| log_line(&mut seed)).collect();
                #[cfg(planted)]
                let first_line = batch[0].as_ptr();
                sender.send(batch).unwrap();
                // Looks at a line that now belongs to a worker, which frees it.
                #[cfg(planted)]
                std::hint::black_box(unsafe { first_line.read_volatile() }); // RACE
            }
        }));
    }
    drop(sender);
    for _ in 0..WORKERS {
        let (receiver, totals) = (Arc::clone(&receiver), Arc::clone(&totals));
        threads.push(thread::spawn(move || {
            loop {
                let Ok(batch) = receiver.lock().unwrap().recv() else { break };
                record(&totals, &batch);
            }
        }));
    }
    for thread in threads {
        thread.join().unwrap();
    }

    let totals = totals.lock().unwrap();
    let mut paths: Vec<_> = totals.iter().collect();
    paths.sort_by_key(|(path, _)| *path);
    let checksum = paths.iter().fold(0u64, |hash, (_, traffic)| {
        hash.wrapping_mul(31).wrapping_add(traffic.requests * 7 + traffic.errors * 3 + traffic.bytes)
    });
    println!("{} paths {checksum:016x}", paths.len());
}
