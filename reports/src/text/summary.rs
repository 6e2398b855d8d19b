//! The summary of a run, or of many, as text.

use std::fmt::Write;

use super::wording::{self, counted};
use super::{ERROR, NOTE, PLAIN, TextFormat};
use crate::Summary;

impl TextFormat {
    pub fn summary(self, summary: &Summary) -> String {
        let mut page = self.page(String::new());
        let kinds = summary.kinds.iter().map(|(&kind, &count)| {
            let (one, many) = wording::kind_nouns(kind);
            counted(count as u64, one, many)
        });
        let (style, mut total) = match summary.findings {
            0 => (NOTE, "no findings".to_owned()),
            _ => (ERROR, kinds.collect::<Vec<_>>().join(", ")),
        };
        if summary.processes > 1 {
            let _ = write!(
                total,
                " in {} processes, {} with threads",
                summary.processes, summary.threaded_processes
            );
        }
        page.tagged(style, "unsnarl", &total);
        let width = summary.causes.iter().map(|cause| cause.count.to_string().len()).max().unwrap_or(0);
        for cause in &summary.causes {
            page.line(2, PLAIN, &format!("{:>width$}x {} [{}]", cause.count, cause.headline, cause.id));
        }
        if summary.hidden > 0 {
            page.tagged(
                NOTE,
                "note",
                &format!("filters hid {}", counted(summary.hidden as u64, "finding", "findings")),
            );
        }
        summary.limits.iter().for_each(|limit| page.tagged(NOTE, "note", &wording::limit(limit)));
        summary.write_errors.iter().for_each(|error| page.tagged(ERROR, "error", error));
        page.text
    }
}
