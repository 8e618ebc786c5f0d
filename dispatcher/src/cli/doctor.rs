//! `dispatcher doctor`.

use std::io::{self, Write};

use anyhow::Result;
use subagent_dispatcher::{Dispatcher, Health, doctor};

/// Exits 0 if every guarantee holds, 1 if tasks run without some, and 2 if they cannot run.
pub fn print() -> Result<u8> {
    let runtime = super::runtime::without_workers()?;
    let dispatcher = Dispatcher::new(super::config())?;
    let guarantees = runtime.block_on(doctor::examine(&dispatcher));
    let width = guarantees.iter().map(|one| one.guarantee.len()).max().unwrap_or(0);
    for one in &guarantees {
        let mark = if one.enforced { "yes" } else { "NO " };
        writeln!(io::stdout(), "{mark}  {:width$}  {}", one.guarantee, one.by)?;
    }
    let health = match guarantees.iter().rposition(|one| !one.enforced) {
        None => Health::Healthy,
        Some(last) if last + 1 == guarantees.len() => Health::Critical,
        Some(_) => Health::Warning,
    };
    Ok(health.exit_code())
}
