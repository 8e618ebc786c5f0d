//! Which guarantees this machine enforces, and by what.

use serde::Serialize;
use subagent_runner::sandbox::{Brokering, can_trace, probe_brokering};

use crate::core::outcome::Status;
use crate::core::task::{Language, Task};
use crate::engine::dispatcher::Dispatcher;
use crate::resources::plan;

/// One promise of the dispatcher's.
#[derive(Debug, Serialize)]
pub struct Guarantee {
    /// What is promised.
    pub guarantee: &'static str,
    /// Whether it holds here.
    pub enforced: bool,
    /// The mechanism, or what is missing and what follows from that.
    pub by: String,
}

/// Probes the kernel, and runs a task that tries to write outside its sandbox.
pub async fn examine(dispatcher: &Dispatcher) -> Vec<Guarantee> {
    let support = plan::landlock_abi().and_then(|abi| Ok((abi, probe_brokering(abi)?)));
    let mut all = vec![
        holds(
            "time, memory, CPU and process limits",
            "a runner that polls /proc, with rlimits behind it",
        ),
        holds("nothing outlives its task", "a subreaper, and the kernel if that is killed"),
    ];
    let (abi, brokering) = match support {
        Ok(support) => support,
        Err(why) => {
            all.push(fails("the sandbox", format!("{why:#}; tasks run only with --no-sandbox")));
            return all;
        }
    };
    let landlock = format!("Landlock ABI {abi}");
    let landlock_from = |least| if abi >= least { &*landlock } else { "seccomp" };
    let brokered = |guarantee, needs_sockets, otherwise: &str| match brokering {
        Brokering::None => fails(
            guarantee,
            format!("no broker inside another sandbox or under strict Yama: {otherwise}"),
        ),
        Brokering::WithoutSockets if needs_sockets => {
            fails(guarantee, format!("pidfd_getfd is blocked: {otherwise}"))
        }
        _ => holds(guarantee, "the seccomp broker"),
    };
    all.extend([
        holds("files are read and written only as granted", &landlock),
        holds("files are truncated only as granted", landlock_from(3)),
        holds("mode, owner and times change only as granted", "seccomp"),
        holds("no network or Unix socket without a grant", "seccomp"),
        holds("other processes cannot be signalled", landlock_from(6)),
        holds("other processes cannot be traced or re-limited", &format!("{landlock} and seccomp")),
        holds(
            "no setuid; root keeps only its rights over files",
            "no_new_privs and dropped capabilities",
        ),
        match abi {
            1 => brokered(
                "files move between writable directories",
                false,
                "rename gives EXDEV, and mv copies",
            ),
            _ => holds("files move between writable directories", &landlock),
        },
        brokered("chmod, chown and touch work where writing does", false, "they are refused"),
        brokered(
            "single hosts and Unix sockets can be granted",
            true,
            "they are refused; plain --allow-net works",
        ),
        brokered(
            "every refusal is seen, and reported as denied",
            false,
            "the script just sees an error, and the outcome's hint says so",
        ),
        signals_spare_calls(brokering),
        brokered(
            "kill -0, ss -p and pidof answer truthfully",
            false,
            "they may miss other processes",
        ),
        trial(dispatcher).await,
    ]);
    all
}

fn signals_spare_calls(brokering: Brokering) -> Guarantee {
    let name = "a signal does not make a watched call fail";
    if brokering == Brokering::None {
        holds(name, "no call is watched")
    } else if can_trace() {
        holds(name, "ptrace, for processes with handlers that lack SA_RESTART")
    } else {
        fails(name, "ptrace is blocked: such a call can fail with EINTR".into())
    }
}

async fn trial(dispatcher: &Dispatcher) -> Guarantee {
    let name = "a sandboxed task runs";
    // Its own code file is the caller's to write, and outside what the task may write.
    let code = r#"true >"$TMPDIR/inside" && ! (true >>"$0") 2>/dev/null && echo {}"#;
    let task = Task {
        code: Some(code.into()),
        language: Some(Language::Sh),
        cwd: Some("/".into()),
        ..Task::default()
    };
    let outcome = dispatcher.run(task).await;
    match outcome.status {
        // Where nothing is watched, the refused write is not reported.
        Status::Denied | Status::Ok if outcome.partial.is_some() || outcome.result.is_some() => {
            holds(name, "a trial, which could write only in its TMPDIR")
        }
        status => {
            fails(name, format!("a trial ended as {status}: {}", outcome.error.unwrap_or_default()))
        }
    }
}

fn holds(guarantee: &'static str, by: &str) -> Guarantee {
    Guarantee { guarantee, enforced: true, by: by.to_owned() }
}

fn fails(guarantee: &'static str, by: String) -> Guarantee {
    Guarantee { guarantee, enforced: false, by }
}
