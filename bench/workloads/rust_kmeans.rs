// Reduces an image's colours by k-means. In each round, scoped threads label their own chunks of
// the pixels, and merge their clusters under a mutex.
//
// bench: stresses = "Rust: scoped threads, borrowed slices, iterators and a HashMap in the hot loop"
// bench: group = "rust"

use std::collections::HashMap;
use std::sync::Mutex;
use std::{env, thread};

const THREADS: usize = 4;
const PIXELS: usize = 120_000;
const COLOURS: usize = 24;
const ROUNDS: usize = 20;

type Colour = [u8; 3];

#[derive(Default)]
struct Cluster {
    sum: [u64; 3],
    size: u64,
}

impl Cluster {
    fn add(&mut self, sum: [u64; 3], size: u64) {
        self.sum.iter_mut().zip(sum).for_each(|(total, part)| *total += part);
        self.size += size;
    }
}

fn distance(a: &Colour, b: &Colour) -> u32 {
    a.iter().zip(b).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum()
}

fn label(pixels: &[Colour], palette: &[Colour], labels: &mut [u8]) -> HashMap<usize, Cluster> {
    let mut clusters = HashMap::<usize, Cluster>::new();
    for (pixel, label) in pixels.iter().zip(labels) {
        let nearest = (0..palette.len()).min_by_key(|&index| distance(pixel, &palette[index])).unwrap();
        *label = nearest as u8;
        clusters.entry(nearest).or_default().add(pixel.map(u64::from), 1);
        // Moves a colour of the palette that the other threads are reading.
        #[cfg(planted)]
        let () = unsafe { palette.as_ptr().add(nearest).cast::<u8>().cast_mut().write_volatile(pixel[0]) }; // RACE
    }
    clusters
}

fn main() {
    let scale: usize = env::args().nth(1).map_or(1, |text| text.parse().expect("a scale"));
    let mut seed = 1u64;
    let mut colour = [128u8; 3];
    let pixels: Vec<Colour> = (0..PIXELS)
        .map(|_| {
            colour = colour.map(|channel| {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                channel.saturating_add_signed(((seed >> 33) % 15) as i8 - 7)
            });
            colour
        })
        .collect();
    let mut palette: Vec<Colour> = pixels.iter().step_by(PIXELS / COLOURS).copied().collect();
    let mut labels = vec![0; PIXELS];

    for _ in 0..ROUNDS * scale {
        let merged = Mutex::new(HashMap::<usize, Cluster>::new());
        thread::scope(|scope| {
            for (pixels, labels) in pixels.chunks(PIXELS / THREADS).zip(labels.chunks_mut(PIXELS / THREADS)) {
                scope.spawn(|| {
                    let clusters = label(pixels, &palette, labels);
                    let mut merged = merged.lock().unwrap();
                    for (index, cluster) in clusters {
                        merged.entry(index).or_default().add(cluster.sum, cluster.size);
                    }
                });
            }
        });
        for (index, cluster) in merged.into_inner().unwrap() {
            palette[index] = cluster.sum.map(|sum| (sum / cluster.size) as u8);
        }
    }

    let bytes = labels.iter().chain(palette.iter().flatten());
    println!("{:016x}", bytes.fold(0u64, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into())));
}
