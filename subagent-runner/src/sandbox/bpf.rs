//! Compiling per-call rules to a seccomp program.
//!
//! `seccompiler` has no user notification and only one action per filter, so this is by hand.

use std::collections::BTreeMap;

use libc::sock_filter;
use nix::errno::Errno;

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

// Offsets into `struct seccomp_data`, on a little-endian machine.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// The call fails, and no refusal is recorded. That is right only if it would fail outside the
    /// sandbox too, or if programs take the error to mean an old kernel and do the same thing
    /// another way.
    Fail(Errno),
    /// The broker fails the call, and records it as refused.
    Refuse(Errno, NeededGrant),
    /// The broker decides.
    Notify,
}

/// The grant that allows a call which the filter refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NeededGrant {
    Network,
    NoSandbox,
}

impl Action {
    /// Whether the call waits for the broker.
    pub fn is_trapped(self) -> bool {
        matches!(self, Self::Refuse(..) | Self::Notify)
    }
}

/// `word & mask == value`, for one 32-bit half of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Test {
    offset: u32,
    mask: u32,
    value: u32,
}

/// The `int` argument at `index` is `value`. The kernel ignores an `int`'s upper half too.
pub fn is(index: u32, value: i32) -> Test {
    masked(index, -1, value)
}

pub fn masked(index: u32, mask: i32, value: i32) -> Test {
    Test { offset: ARGUMENTS + 8 * index, mask: mask as u32, value: value as u32 }
}

pub fn is_null(index: u32) -> [Test; 2] {
    let low = is(index, 0);
    [low, Test { offset: low.offset + 4, ..low }]
}

/// What to do with one system call: the first case whose tests all hold, else `otherwise`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    cases: Vec<(Vec<Test>, Action)>,
    otherwise: Action,
}

impl Rule {
    pub fn new(otherwise: Action) -> Self {
        Self { cases: Vec::new(), otherwise }
    }

    pub fn case(mut self, tests: impl Into<Vec<Test>>, action: Action) -> Self {
        self.cases.push((tests.into(), action));
        self
    }

    /// What the compiled rule does with a call that has these arguments.
    pub fn action(&self, args: &[u64; 6]) -> Action {
        let holds = |test: &Test| {
            let argument = args[(test.offset - ARGUMENTS) as usize / 8];
            (argument >> (test.offset % 8 * 8)) as u32 & test.mask == test.value
        };
        let mut cases = self.cases.iter();
        cases.find(|(tests, _)| tests.iter().all(holds)).map_or(self.otherwise, |case| case.1)
    }

    fn compile(&self) -> Vec<sock_filter> {
        let mut code = Vec::new();
        for (tests, action) in &self.cases {
            for (index, test) in tests.iter().enumerate() {
                let rest_of_case = 3 * (tests.len() - index - 1) + 1;
                code.push(step(LOAD, test.offset));
                code.push(step(AND, test.mask));
                code.push(branch(IF_EQUAL, test.value, 0, rest_of_case));
            }
            code.push(finish(*action));
        }
        code.push(finish(self.otherwise));
        code
    }
}

/// `unlisted` is for a call without a rule. That includes x32 calls, whose numbers have a high bit
/// set, and the calls of other architectures.
pub fn compile(
    architecture: u32,
    rules: &BTreeMap<u32, Rule>,
    unlisted: Action,
) -> Vec<sock_filter> {
    let unknown = Rule::new(unlisted);
    let mut code = vec![
        step(LOAD, ARCHITECTURE),
        branch(IF_EQUAL, architecture, 1, 0),
        finish(unknown.otherwise),
        step(LOAD, NUMBER),
    ];
    let rule_for = |number| rules.get(&number).unwrap_or(&unknown);
    // One block for each run of numbers with the same rule, in ascending order.
    for number in 0..=rules.keys().last().copied().unwrap_or(0) {
        if rule_for(number) != rule_for(number + 1) {
            let block = rule_for(number).compile();
            code.push(branch(IF_ABOVE, number, block.len(), 0));
            code.extend(block);
        }
    }
    code.extend(unknown.compile());
    code
}

fn step(code: u16, k: u32) -> sock_filter {
    sock_filter { code, jt: 0, jf: 0, k }
}

fn branch(code: u16, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let skip = |length| u8::try_from(length).expect("the tests compile every rule, and each fits");
    sock_filter { code, jt: skip(if_true), jf: skip(if_false), k }
}

fn finish(action: Action) -> sock_filter {
    let verdict = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Refuse(..) | Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    step(RETURN, verdict)
}

/// Runs a program as the kernel would, so that another architecture's can be tested here.
#[cfg(test)]
pub fn evaluate(program: &[sock_filter], architecture: u32, number: u32, args: &[u64]) -> Action {
    let mut next = 0;
    let mut word = 0;
    loop {
        let sock_filter { code, jt, jf, k } = program[next];
        next += 1;
        match (code, k) {
            (LOAD, NUMBER) => word = number,
            (LOAD, ARCHITECTURE) => word = architecture,
            (LOAD, _) => {
                let argument = args.get((k - ARGUMENTS) as usize / 8).copied().unwrap_or(0);
                word = (argument >> (k % 8 * 8)) as u32;
            }
            (AND, _) => word &= k,
            (IF_EQUAL, _) => next += usize::from(if word == k { jt } else { jf }),
            (IF_ABOVE, _) => next += usize::from(if word > k { jt } else { jf }),
            (_, libc::SECCOMP_RET_ALLOW) => return Action::Allow,
            (_, libc::SECCOMP_RET_USER_NOTIF) => return Action::Notify,
            _ => return Action::Fail(Errno::from_raw((k & libc::SECCOMP_RET_DATA) as i32)),
        }
    }
}
