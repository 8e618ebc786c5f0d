//! The subagent's own process. It runs in the sandbox, and its input is a [`SubagentInput`].

mod client;
mod conversation;
mod supervision;

use anyhow::Result;
use client::Client;
use conversation::Conversation;
use supervision::Supervision;

use super::instructions::SubagentInput;
use super::messages;
use crate::core::json::Json;
use crate::core::tools::ErrorCode;

/// Whatever turns a message into a final answer: a conversation with a model, or an agent program.
trait Answerer {
    fn answer(&mut self, client: &mut Client, message: String) -> Result<String>;
}

/// Works on the goal, and prints the result.
pub fn serve() -> Result<()> {
    nix::sys::prctl::set_name(c"subagent-model")?;
    let (mut client, input): (_, SubagentInput) = Client::open()?;
    let mut answerer: Box<dyn Answerer> = match &input.program {
        Some(config) => Box::new(Supervision::new(config.clone(), &input)),
        None => Box::new(Conversation::new(&mut client, &input)?),
    };
    let mut message = input.prompt;
    loop {
        let answer = answerer.answer(&mut client, message)?;
        match client.try_call::<Json>(messages::ANSWER, &answer)? {
            Ok(result) => return client.print(result.as_str()),
            Err(error) if error.code == ErrorCode::Unfit => {
                let why = error.message;
                message =
                    format!("Your answer cannot be passed on: {why}. Give it again, corrected.");
            }
            Err(error) => return Err(error.into()),
        }
    }
}
