//! The suppressions and the baseline: what the user's files say about findings that are already known.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::baseline::Baseline;
use crate::parallel::Cores;
use crate::suppressions::Suppressions;
use crate::{Error, Line, saved};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub(crate) suppressions: Suppressions,
    pub(crate) baseline: Baseline,
}

impl Rules {
    /// A baseline is a file or a folder of saved findings.
    pub fn load(suppressions: &[PathBuf], baselines: &[PathBuf]) -> Result<Self, Error> {
        let mut rules = Self::default();
        suppressions.iter().try_for_each(|path| rules.suppressions.load(path))?;
        for file in saved::files_in(baselines)? {
            saved::read(&file, Cores::One, |line| {
                if let Ok(Line::Finding(finding)) = line {
                    rules.baseline.add(&finding);
                }
            })?;
        }
        Ok(rules)
    }
}
