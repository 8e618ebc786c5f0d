//! Starting `dispatcher remote` on a host, and saying why that failed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use subagent_runner::protocol::Exit;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::message::{GREETING, VERSION};
use super::ssh::Ssh;
use crate::core::text;
use crate::resources::pause::timeout;
use crate::resources::pool::{Daemon, Death};

/// `pip` and `cargo` install where a shell that ssh starts seldom looks. The login shell may be any.
const USUAL_COMMAND: &str =
    r#"sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin" exec dispatcher remote'"#;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BANNER_BYTES: u64 = 1 << 20;

/// An `ssh` whose far side has greeted us, and is of our version.
pub struct Login {
    pub ssh: Daemon,
    pub stdin: Sender,
    pub stdout: BufReader<Receiver>,
}

pub async fn log_in(ssh: &Ssh, host: &str, binary: Option<&str>) -> Result<Login> {
    let command = match binary {
        Some(binary) => {
            // The command starts in the home directory.
            let path = binary.strip_prefix("~/").map_or(binary.into(), |rest| format!("./{rest}"));
            format!("{} remote", shlex::try_quote(&path)?)
        }
        None => USUAL_COMMAND.to_owned(),
    };
    let route = timeout(LOGIN_TIMEOUT, ssh.route(host)).await;
    let route = route.context("ssh did not finish reading its configuration")??;
    let _permit = ssh.wait_to_log_in(&route).await;
    let (ssh, stdout, stdin) = ssh.run(host, &route, &command).await?;
    let mut stdout = BufReader::new(stdout);
    let greeted = timeout(LOGIN_TIMEOUT, greeting(&mut stdout)).await;
    let Some(version) = greeted.context("the host did not answer")? else {
        drop(stdin);
        return Err(explain(ssh.end().await));
    };
    ensure!(version == VERSION, "the host has dispatcher {version}; {}", how_to_install());
    Ok(Login { ssh, stdin, stdout })
}

/// The far side's version. `None` if the output ends without it.
async fn greeting(stdout: &mut BufReader<Receiver>) -> Option<String> {
    let mut lines = stdout.take(MAX_BANNER_BYTES).split(b'\n');
    loop {
        if let Some(version) = lines.next_segment().await.ok()??.strip_prefix(GREETING.as_bytes()) {
            return Some(text::one_line(&String::from_utf8_lossy(version), 40));
        }
    }
}

fn how_to_install() -> String {
    format!(
        "install {VERSION} there, by copying this binary to ~/.local/bin, or give --remote-binary PATH"
    )
}

fn explain(Death { exit, cause, .. }: Death) -> anyhow::Error {
    const SSH_FAILED: i32 = 255;
    match (exit, cause) {
        (Some(Exit::Code(126 | 127)), _) => {
            anyhow!("the host has no dispatcher; {}", how_to_install())
        }
        (Some(Exit::Code(SSH_FAILED)) | None, Some(cause)) => anyhow!(cause),
        (Some(Exit::Code(code @ ..SSH_FAILED)), cause) => {
            anyhow!(
                "the host's dispatcher did not start; {} ({})",
                how_to_install(),
                cause.unwrap_or(format!("exit {code}"))
            )
        }
        _ => anyhow!("ssh {}", crate::core::verdict::describe(exit)),
    }
}
