//! Order that passes through pipes, sockets and eventfds. Files and devices pass none.
//!
//! Gives up: both directions of a channel share a clock, as do all sockets with no port to tell them by,
//! and channels whose names collide. That can hide a race but never invent one.

use std::hash::BuildHasher;

use race::Clock;
use rustc_hash::{FxBuildHasher, FxHashMap};
use vm::{DescriptorEffect, File, socket_addresses};

use crate::event::Event;
use crate::lock;

/// A clock has to outlive its descriptors, for a peer that is accepted late, so their number is bounded.
const CLOCKS: u64 = 1 << 16;

#[derive(Clone, Copy, Hash)]
enum Channel {
    /// A pipe or a socket pair.
    Inode(u64),
    /// The two ports of a connection, lower first.
    Ports([u16; 2]),
    OtherSockets,
    Anonymous(u64),
}

#[derive(Default)]
pub(crate) struct Descriptors {
    /// Filled in on first use.
    channels: FxHashMap<i32, Option<Channel>>,
    clocks: FxHashMap<u64, Clock>,
    anonymous: u64,
}

impl Descriptors {
    fn channel(&mut self, descriptor: i32) -> Option<Channel> {
        if let Some(&known) = self.channels.get(&descriptor) {
            return known;
        }
        let channel = match File::behind(descriptor) {
            File::Closed => return None,
            File::Storage | File::Device => None,
            File::Pipe { inode } => Some(Channel::Inode(inode)),
            File::Anonymous => {
                self.anonymous += 1;
                Some(Channel::Anonymous(self.anonymous))
            }
            File::Socket { .. } => match socket_addresses(descriptor) {
                Some([[family, own], [_, peer]])
                    if i32::from(family) != libc::AF_UNIX && vm::is_stream(descriptor) =>
                {
                    Some(Channel::Ports([own.min(peer), own.max(peer)]))
                }
                Some(_) => Some(Channel::OtherSockets),
                // It may yet be connected.
                None => return Some(Channel::OtherSockets),
            },
        };
        self.channels.insert(descriptor, channel);
        channel
    }

    fn clock(&mut self, descriptor: i32) -> Option<&mut Clock> {
        let name = FxBuildHasher.hash_one(self.channel(descriptor)?) % CLOCKS;
        Some(self.clocks.entry(name).or_default())
    }
}

impl Event<'_, '_> {
    pub fn send(&mut self, descriptor: i32) {
        if let Some(clock) = lock(&self.detector.descriptors).clock(descriptor) {
            self.release(clock);
        }
    }

    pub fn descriptor_effect(&mut self, effect: DescriptorEffect) {
        let mut descriptors = lock(&self.detector.descriptors);
        match effect {
            DescriptorEffect::Receives(descriptor) | DescriptorEffect::Ready(descriptor)
                if self.detector.is_threaded() =>
            {
                descriptors.clock(descriptor).inspect(|clock| self.acquire(clock));
            }
            DescriptorEffect::Opens(descriptor) | DescriptorEffect::Closes(descriptor) => {
                descriptors.channels.remove(&descriptor);
            }
            DescriptorEffect::OpensPair(first, second) => {
                if let File::Pipe { inode } | File::Socket { inode } = File::behind(first) {
                    descriptors
                        .channels
                        .extend([first, second].map(|end| (end, Some(Channel::Inode(inode)))));
                }
            }
            DescriptorEffect::Duplicates { from, to } => {
                descriptors.channel(from);
                match descriptors.channels.get(&from).copied() {
                    Some(channel) => descriptors.channels.insert(to, channel),
                    None => descriptors.channels.remove(&to),
                };
            }
            DescriptorEffect::ClosesRange { first, last } => {
                descriptors.channels.retain(|descriptor, _| !(first..=last).contains(descriptor));
            }
            _ => {}
        }
    }
}
