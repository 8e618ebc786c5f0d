//! Calls to the dispatcher, as any script makes them.

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::SubagentInput;
use crate::core::tools::ToolError;

pub struct Client {
    key: String,
    last_id: usize,
}

pub type Reply = Result<Box<RawValue>, ToolError>;

fn read<T: DeserializeOwned>() -> Result<T> {
    Ok(serde_json::from_str(&io::stdin().lines().next().context("the dispatcher has gone")??)?)
}

impl Client {
    pub fn open() -> Result<(Self, SubagentInput)> {
        Ok((Self { key: std::env::var("SUBAGENT_RPC")?, last_id: 0 }, read()?))
    }

    pub fn print(&self, line: &str) -> Result<()> {
        Ok(io::stdout().write_all([line, "\n"].concat().as_bytes())?)
    }

    fn send(&self, id: Option<usize>, method: &str, params: &impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Call<'a, T> {
            rpc: &'a str,
            id: Option<usize>,
            method: &'a str,
            params: T,
        }
        self.print(&serde_json::to_string(&Call { rpc: &self.key, id, method, params })?)
    }

    pub fn progress(&self, message: &str) -> Result<()> {
        self.send(
            None,
            "progress",
            &json!({ "message": crate::core::text::one_line(message, 200) }),
        )
    }

    /// Makes the calls at once. The replies are in their order.
    pub fn call_all(&mut self, calls: &[(&str, impl Serialize)]) -> Result<Vec<Reply>> {
        #[derive(Deserialize)]
        struct Line {
            id: Option<usize>,
            result: Option<Box<RawValue>>,
            error: Option<ToolError>,
        }
        for (method, params) in calls {
            self.last_id += 1;
            self.send(Some(self.last_id), method, params)?;
        }
        let mut lines = calls.iter().map(|_| read()).collect::<Result<Vec<Line>>>()?;
        lines.sort_by_key(|line| line.id);
        Ok(lines
            .into_iter()
            .map(|line| line.error.map_or(Ok(line.result.unwrap_or_default()), Err))
            .collect())
    }

    pub fn try_call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<Result<T, ToolError>> {
        Ok(match self.call_all(&[(method, params)])?.remove(0) {
            Ok(result) => Ok(serde_json::from_str(result.get())?),
            Err(error) => Err(error),
        })
    }

    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T> {
        Ok(self.try_call(method, params)??)
    }
}
