//! One process's view of the records of the whole run.
//!
//! Invariant: a record is either in the spool or in the backlog of the process that made it. A run that
//! never forks has no spool, and everything stays in the backlog. Of the processes that find one cause, the
//! one whose record is first in the spool writes the report.
//! Gives up: a process that cannot reach the spool writes its report regardless, perhaps a second time.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::destination::Channel;
use crate::spool::{OpenSpool, Spool};
use crate::tally::{Record, Tally};
use crate::{Cause, Rules, files, json};

/// A handover is one argument of `exec`, and Linux allows an argument 128 KiB.
pub(crate) const LARGEST_CARRIED: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Ledger {
    spool: Option<Spool>,
    /// Whether any process has forked, so that the spool may hold what this one does not know.
    has_children: bool,
    backlog: Vec<Record>,
    /// The sum of the spool up to `cursor`.
    tally: Tally,
    cursor: u64,
    /// Relays before this offset were taken before an `exec`.
    relayed: u64,
    /// Relays that were read and not yet taken.
    inbox: Vec<(Channel, String)>,
}

/// The part of a ledger that crosses `exec`. The rest is read again from the spool when it is needed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bookmark {
    spool: Option<Spool>,
    has_children: bool,
    backlog: Vec<Record>,
    relayed: u64,
}

impl Ledger {
    pub fn resume(Bookmark { spool, has_children, backlog, relayed }: Bookmark) -> Self {
        Self { spool, has_children, backlog, relayed, ..Self::default() }
    }

    pub fn bookmark(&self) -> Bookmark {
        let mut backlog = self.backlog.clone();
        if json::encode(&backlog).len() > LARGEST_CARRIED {
            backlog = vec![Record::WriteError("reports were lost at an exec".to_owned())];
        }
        let relayed = self.relayed.max(self.cursor);
        Bookmark { spool: self.spool.clone(), has_children: self.has_children, backlog, relayed }
    }

    /// Only the outermost process may create the spool, since it alone reads and removes it.
    pub fn create_spool(&mut self, folders: &[OsString]) {
        if self.spool.is_none() {
            self.spool = Spool::create(folders).ok();
        }
    }

    pub fn spool(&self) -> Option<&Spool> {
        self.spool.as_ref()
    }

    pub fn before_fork(&mut self) {
        self.has_children = true;
        let _ = self.flush();
    }

    /// What the parent has yet to send is the parent's to send.
    pub fn after_fork(&mut self) {
        self.backlog.clear();
        self.inbox.clear();
    }

    pub fn give_to(&self, uid: u32) {
        let _ = self.open().and_then(|spool| spool.give_to(uid));
    }

    pub fn post(&mut self, record: Record) {
        self.backlog.push(record);
    }

    pub fn backlog(&self) -> &[Record] {
        &self.backlog
    }

    /// Moves the backlog to the spool. `NotFound` means that the outermost process has ended.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.backlog.is_empty() {
            self.send(&self.open()?)?;
        }
        Ok(())
    }

    /// Records a cause, and says whether this process is the first of the run to find it.
    pub fn claim(&mut self, cause: Cause) -> bool {
        let id = cause.id;
        let unsent =
            self.backlog.iter().any(|record| matches!(record, Record::Found(other) if other.id == id));
        self.post(Record::Found(cause));
        let _ = self.open().and_then(|spool| {
            let own_offset = self.send(&spool)?;
            self.receive(&spool, own_offset)
        });
        !unsent && !self.tally.has(id)
    }

    /// Reads what other processes have recorded.
    pub fn catch_up(&mut self) -> io::Result<()> {
        match &self.spool {
            Some(spool) if spool.length()? > self.cursor => self.receive(&spool.open()?, u64::MAX),
            _ => Ok(()),
        }
    }

    /// The relays that were read, then those that never reached the spool.
    pub fn take_relays(&mut self) -> Vec<(Channel, String)> {
        for record in self.backlog.extract_if(.., |record| matches!(record, Record::Relay(..))) {
            if let Record::Relay(channel, text) = record {
                self.inbox.push((channel, text));
            }
        }
        std::mem::take(&mut self.inbox)
    }

    /// Removes the spool and reads the rest of it.
    pub fn close(&mut self) {
        let read = match self.spool.take() {
            None if self.has_children => Err(io::Error::other("no temporary file could be created")),
            None => Ok(()),
            Some(spool) => {
                let (opened, length) = (spool.open(), spool.length());
                spool.remove();
                match opened {
                    Ok(opened) => self.receive(&opened, u64::MAX),
                    Err(_) if length.is_ok_and(|length| length <= self.cursor) => Ok(()),
                    Err(error) => Err(error),
                }
            }
        };
        if let Err(error) = read {
            let reason = files::reason(&error);
            self.post(Record::WriteError(format!("cannot collect the reports of child processes: {reason}")));
        }
    }

    /// The sum of every record that this process knows.
    pub fn total(&self) -> Tally {
        let mut tally = self.tally.clone();
        self.backlog.iter().cloned().for_each(|record| tally.add(record));
        tally
    }

    /// The rules that the outermost process left in the spool.
    pub fn rules(&mut self) -> Option<Arc<Rules>> {
        let _ = self.catch_up();
        self.tally.rules.clone()
    }

    fn open(&self) -> io::Result<OpenSpool> {
        self.spool.as_ref().ok_or(io::ErrorKind::NotConnected)?.open()
    }

    fn send(&mut self, spool: &OpenSpool) -> io::Result<u64> {
        let lines: String = self.backlog.iter().map(|record| json::encode(record) + "\n").collect();
        let offset = spool.append(&lines)?;
        self.backlog.clear();
        Ok(offset)
    }

    fn receive(&mut self, spool: &OpenSpool, until: u64) -> io::Result<()> {
        for line in spool.read(self.cursor, until)?.split_inclusive(|&byte| byte == b'\n') {
            self.cursor += line.len() as u64;
            if line == b"\n" {
                continue;
            }
            match serde_json::from_slice(line) {
                Ok(Record::Relay(channel, text)) if self.cursor > self.relayed => {
                    self.inbox.push((channel, text))
                }
                Ok(record) => self.tally.add(record),
                Err(_) => {
                    self.tally.add(Record::WriteError("a child process's report was cut short".to_owned()))
                }
            }
        }
        Ok(())
    }
}
