//! A way from a variable to some memory, and how the program's language writes it.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Index(u64),
    /// Through a pointer.
    Follow,
}

#[derive(Clone, Debug)]
pub struct Expression {
    /// Empty for a lambda's closure, whose fields are written as variables.
    pub root: String,
    pub steps: Vec<Step>,
    /// Rust follows pointers by itself before a field or an index.
    pub is_rust: bool,
}

impl Expression {
    pub fn then(&self, steps: &[Step]) -> Self {
        Self { root: self.root.clone(), steps: [&self.steps, steps].concat(), is_rust: self.is_rust }
    }

    /// Whether it is only "what this pointer points to", which a caller may have a better name for.
    pub fn is_pointee(&self) -> bool {
        self.steps.last() == Some(&Step::Follow)
    }

    /// The pointer, if this is only what it points to.
    pub fn pointer(mut self) -> Self {
        while self.is_pointee() {
            self.steps.pop();
        }
        self
    }
}

impl Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |text: String, stars: usize| match stars {
            _ if self.is_rust => text,
            0 => text,
            _ => format!("({}{text})", "*".repeat(stars)),
        };
        let (mut text, mut stars) = (self.root.clone(), 0);
        for step in &self.steps {
            text = match step {
                Step::Follow => {
                    stars += 1;
                    continue;
                }
                Step::Field(name) if text.is_empty() => name.clone(),
                Step::Field(name) if stars > 0 && !self.is_rust => {
                    format!("{}->{name}", operand(text, stars - 1))
                }
                Step::Field(name) => format!("{text}.{name}"),
                Step::Index(index) => format!("{}[{index}]", operand(text, stars)),
            };
            stars = 0;
        }
        write!(f, "{}{text}", "*".repeat(stars))
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Field, Follow, Index};
    use super::*;

    #[test]
    fn each_language_follows_pointers_in_its_own_way() {
        let written = |steps: &[Step]| {
            [false, true]
                .map(|is_rust| Expression { root: "p".into(), steps: steps.to_vec(), is_rust }.to_string())
        };
        let next = || Field("next".into());
        assert_eq!(written(&[Follow, next(), Index(3), next()]), ["p->next[3].next", "p.next[3].next"]);
        assert_eq!(written(&[Follow, Follow, next()]), ["(*p)->next", "p.next"]);
        assert_eq!(written(&[Follow, Index(1)]), ["(*p)[1]", "p[1]"]);
        assert_eq!(written(&[Follow, next(), Follow]), ["*p->next", "*p.next"]);
    }
}
