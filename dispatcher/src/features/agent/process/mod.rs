//! The subagent's own process. It runs in the sandbox, and its input is a [`Brief`].

mod conversation;
mod link;
mod supervision;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::brief::Brief;
use super::{Desk, Usage};
use crate::core::json::Json;
use link::Link;

/// The `argv[0]` that tells the binary to be a model subagent.
pub const NAME: &str = "subagent-model";

/// News of an agent program.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Printed(String),
    Said(String),
    Called(String),
    Spent(Usage),
    OutOfTurns,
    Failed(String),
}

/// Whatever turns a message into a final answer.
trait Speaker {
    fn answer(&mut self, link: &mut Link, message: String) -> Result<String>;
}

/// Works on the goal, and prints the result.
pub fn serve() -> Result<()> {
    nix::sys::prctl::set_name(c"subagent-model")?;
    let (mut link, brief) = Link::open()?;
    let mut speaker: Box<dyn Speaker> = match &brief.program {
        Some(access) => Box::new(supervision::Supervision::new(access.clone(), &brief)),
        None => Box::new(conversation::Conversation::new(&mut link, &brief)?),
    };
    let mut message = brief.prompt;
    loop {
        let answer = speaker.answer(&mut link, message)?;
        match link.try_call::<Json>(Desk::ANSWER, &answer)? {
            Ok(result) => return link.print(result.as_str()),
            Err(fault) if fault.code == "unfit" => {
                message = format!(
                    "Your answer cannot be passed on: {}. Give it again, corrected.",
                    fault.message
                );
            }
            Err(fault) => return Err(fault.into()),
        }
    }
}
