//! The classic BPF that seccomp accepts.
//!
//! Invariant: a [`Filter`] only jumps forwards, stays inside its code and its data, and ends in a return.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP,
    BPF_JSET, BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MAXINSNS, BPF_MEM, BPF_MISC, BPF_MUL, BPF_NEG, BPF_OR,
    BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_TAX, BPF_TXA, BPF_X, BPF_XOR,
};

/// A `seccomp_data`.
type Data = [u64; 8];

const DATA_SIZE: u32 = size_of::<Data>() as u32;
const SCRATCH: u32 = 16;

/// A `sock_filter`, with its code split into the class and the rest.
struct Step {
    class: u32,
    detail: u32,
    skips: [usize; 2],
    constant: u32,
}

impl Step {
    fn new(word: u64) -> Self {
        let (code, skip) = (u32::from(word as u16), |shift: u32| usize::from((word >> shift) as u8));
        Self {
            class: code & 7,
            detail: code & !7,
            skips: [skip(16), skip(24)],
            constant: (word >> 32) as u32,
        }
    }

    fn is_valid(&self, steps_after: usize) -> bool {
        let (constant, operation) = (self.constant, self.detail & !BPF_X);
        match (self.class, self.detail) {
            (BPF_LD, BPF_ABS) => constant < DATA_SIZE && constant % 4 == 0,
            (BPF_LD | BPF_LDX, BPF_MEM) | (BPF_ST | BPF_STX, 0) => constant < SCRATCH,
            (BPF_LD | BPF_LDX, BPF_IMM | BPF_LEN) | (BPF_RET, 0 | BPF_A) | (BPF_MISC, BPF_TAX | BPF_TXA) => {
                true
            }
            (BPF_ALU, BPF_DIV) => constant != 0,
            (BPF_ALU, _) => operation <= BPF_NEG || operation == BPF_XOR,
            (BPF_JMP, BPF_JA) => (constant as usize) < steps_after,
            (BPF_JMP, _) => {
                (BPF_JEQ..=BPF_JSET).contains(&operation) && self.skips.iter().all(|&skip| skip < steps_after)
            }
            _ => false,
        }
    }
}

pub(crate) struct Filter(Vec<u64>);

impl Filter {
    pub fn new(words: Vec<u64>) -> Option<Self> {
        let returns = Step::new(*words.last()?).class == BPF_RET;
        let valid = words.iter().rev().enumerate().all(|(after, &word)| Step::new(word).is_valid(after));
        (returns && valid && words.len() <= BPF_MAXINSNS as usize).then_some(Self(words))
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn run(&self, data: &Data) -> u32 {
        let (mut a, mut x, mut scratch, mut next) = (0u32, 0, [0; SCRATCH as usize], 0);
        loop {
            let Step { class, detail, skips, constant } = Step::new(self.0[next]);
            let (operation, operand) = (detail & !BPF_X, if detail & BPF_X == 0 { constant } else { x });
            next += 1;
            match class {
                BPF_LD | BPF_LDX => {
                    *(if class == BPF_LD { &mut a } else { &mut x }) = match detail {
                        BPF_ABS => (data[constant as usize / 8] >> (constant % 8 * 8)) as u32,
                        BPF_MEM => scratch[constant as usize],
                        BPF_LEN => DATA_SIZE,
                        _ => constant,
                    }
                }
                BPF_ST => scratch[constant as usize] = a,
                BPF_STX => scratch[constant as usize] = x,
                BPF_ALU => {
                    a = match operation {
                        BPF_ADD => a.wrapping_add(operand),
                        BPF_SUB => a.wrapping_sub(operand),
                        BPF_MUL => a.wrapping_mul(operand),
                        BPF_DIV if operand == 0 => return 0,
                        BPF_DIV => a / operand,
                        BPF_OR => a | operand,
                        BPF_AND => a & operand,
                        BPF_LSH => a.wrapping_shl(operand),
                        BPF_RSH => a.wrapping_shr(operand),
                        BPF_NEG => a.wrapping_neg(),
                        _ => a ^ operand,
                    }
                }
                BPF_JMP if operation == BPF_JA => next += constant as usize,
                BPF_JMP => {
                    let holds = match operation {
                        BPF_JEQ => a == operand,
                        BPF_JGT => a > operand,
                        BPF_JGE => a >= operand,
                        _ => a & operand != 0,
                    };
                    next += skips[usize::from(!holds)];
                }
                BPF_RET => return if detail == BPF_A { a } else { constant },
                _ if detail == BPF_TAX => x = a,
                _ => a = x,
            }
        }
    }
}
