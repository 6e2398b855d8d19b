//! Finds the instructions that sweep through memory, from short bursts of a thread's missed checks.

use crate::sites::SiteId;

/// The misses in one burst: enough for several turns of an unrolled loop.
const BURST: u32 = 96;
/// The misses between bursts. The gap grows while they show nothing new.
const SHORTEST_GAP: u32 = 1 << 10;
const LONGEST_GAP: u32 = 1 << 16;
/// How many equal steps make an instruction worth a try.
const STEPS: u32 = 5;

struct Track {
    site: SiteId,
    address: u64,
    stride: i64,
    steps: u32,
}

#[derive(Default)]
pub(super) struct Sampler {
    tracks: Vec<Track>,
    seen: u32,
    gap: u32,
}

impl Sampler {
    /// Returns the stride of a site that has just shown one. Sets `countdown` to the misses before the next sample.
    pub fn observe(&mut self, site: SiteId, address: u64, countdown: &mut i32) -> Option<i32> {
        // A short-lived thread is not worth a burst.
        self.seen += if self.gap == 0 { BURST } else { 1 };
        *countdown = 0;
        if self.seen >= BURST {
            (self.seen, self.gap) = (0, (self.gap * 2).clamp(SHORTEST_GAP, LONGEST_GAP));
            *countdown = self.gap as i32;
            self.tracks.clear();
            return None;
        }
        let Some(track) = self.tracks.iter_mut().find(|track| track.site == site) else {
            self.tracks.push(Track { site, address, stride: 0, steps: 0 });
            return None;
        };
        let stride = address.wrapping_sub(std::mem::replace(&mut track.address, address)) as i64;
        track.steps =
            if std::mem::replace(&mut track.stride, stride) == stride { track.steps + 1 } else { 1 };
        stride.try_into().ok().filter(|&stride| stride != 0 && track.steps == STEPS)
    }

    /// Other instructions of the same loop may start to miss now.
    pub fn found_one(&mut self) {
        self.gap = SHORTEST_GAP / 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_stride_is_reported() {
        let (mut sampler, mut countdown) = (Sampler::default(), 0);
        sampler.found_one();
        let mut found = vec![];
        for turn in 0..20 {
            for (site, address) in [(1, 0x9000 - turn * 4), (2, turn * turn), (3, 0x1000)] {
                found.extend(
                    sampler.observe(SiteId(site), address, &mut countdown).map(|stride| (site, stride)),
                );
            }
        }
        assert_eq!(found, [(1, -4)]);
    }
}
