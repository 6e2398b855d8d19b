//! What the program's source calls the memory of a finding. The invariant of [`crate::finding`] holds here too.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Name {
    /// Such as `cache->entries[3].hits`.
    pub expression: String,
    /// Absent for a global's own bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_in: Option<Viewpoint>,
    /// `expression` is not the memory, but a container or a pointer that leads to its block.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub owner: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nature: Option<Nature>,
    /// The only lock in the nearest enclosing structure that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_beside: Option<String>,
}

/// The running call whose variables give an expression its meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Viewpoint {
    pub function: String,
    pub thread: u32,
}

/// What a declaration says that may explain a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Nature {
    Volatile,
    /// Several that share the byte.
    BitFields,
    /// An object's pointer to its virtual functions.
    VirtualTable,
    #[serde(other)]
    Unknown,
}
