//! One request to a model, with its retries, in any provider's format.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use genai::adapter::AdapterKind;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatResponse, MessageContent, StopReason,
    ToolCall,
};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget, webc};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::core::budget::Usage;
use crate::resources::pause;
use crate::resources::web::{self, ChosenBy};

/// Name, wire format, the variables that may hold the key, and the default URL.
const PROVIDERS: [(&str, AdapterKind, &[&str], &str); 4] = [
    ("openai", AdapterKind::OpenAI, &["OPENAI_API_KEY"], "https://api.openai.com/v1/"),
    ("anthropic", AdapterKind::Anthropic, &["ANTHROPIC_API_KEY"], "https://api.anthropic.com/v1/"),
    (
        "gemini",
        AdapterKind::Gemini,
        &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        "https://generativelanguage.googleapis.com/v1beta/",
    ),
    ("ollama", AdapterKind::OpenAI, &[], "http://localhost:11434/v1/"),
];
/// Every model can give at least this many tokens in one answer.
const MIN_OUTPUT_LIMIT: u64 = 4096;
/// For a server that does not count tokens.
const BYTES_PER_TOKEN: usize = 4;
const RETRIES: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(5 * 60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// In the arguments of a call, holds what the model wrote in place of JSON.
pub const MALFORMED: &str = "malformed_arguments";

pub struct Model {
    iden: ModelIden,
    url: Url,
    pub key: Option<String>,
}

/// What the model said, if it can be used.
#[derive(Serialize, Deserialize)]
pub enum Turn {
    /// Text, calls, or both.
    Said(ChatMessage),
    /// It tried to call a tool, and the provider could not read the call.
    Garbled,
}

/// A reply, with what it cost whether or not it can be used.
pub struct Reply {
    pub usage: Usage,
    pub text: String,
    pub turn: Result<Turn>,
}

/// The first of these variables that is set.
pub fn first_set(variables: &[&str]) -> Option<String> {
    let values = variables.iter().flat_map(std::env::var);
    values.map(|key| key.trim().to_owned()).find(|key| !key.is_empty())
}

/// The NAME of `PROVIDER/NAME`. Any other name is left whole.
pub fn without_provider(model: &str) -> &str {
    let parts = model
        .split_once('/')
        .filter(|(provider, _)| PROVIDERS.iter().any(|known| known.0 == *provider));
    parts.map_or(model, |(_, name)| name)
}

pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("`base_url` must begin with http:// or https://")
}

impl Model {
    pub fn new(model: &str, base_url: Option<&str>) -> Result<Self> {
        let (provider, name) = model.split_once('/').unwrap_or_default();
        let found = PROVIDERS
            .iter()
            .find(|known| known.0.eq_ignore_ascii_case(provider) && !name.is_empty());
        let &(_, format, variables, usual) = found.context(
            "`model` is PROVIDER/NAME: openai, anthropic, gemini or ollama; for another server use openai/NAME and --base-url",
        )?;
        let usual = parse_url(usual)?;
        let key = first_set(variables);
        if let (None, None, [variable, ..]) = (&key, base_url, variables) {
            bail!("there is no key for {model}: set {variable}");
        }
        let mut url = base_url.map_or(Ok(usual.clone()), parse_url)?;
        // The providers' own clients take these URLs with the version, or without.
        let path = url.path().trim_end_matches('/');
        let lacks_version =
            path.is_empty() || format == AdapterKind::Anthropic && !path.ends_with("/v1");
        url.set_path(&[path, if lacks_version { usual.path() } else { "/" }].concat());
        Ok(Self { iden: ModelIden::new(format, name), url, key })
    }

    pub async fn ask(&self, mut request: ChatRequest, tokens_left: u64) -> Result<Reply> {
        if self.iden.adapter_kind == AdapterKind::Anthropic
            && let Some(last) = request.messages.pop()
        {
            // The others cache a conversation's earlier turns unasked.
            request.messages.push(last.with_options(CacheControl::Ephemeral));
        }
        let http = web::client(&self.url, ChosenBy::User).await?.clone();
        let client = genai::Client::builder().with_reqwest(http).build()?;
        let options = ChatOptions::default()
            .with_capture_raw_body(true)
            .with_normalize_reasoning_content(true);
        // A larger cap than the model's own would be refused.
        let cap = (tokens_left < MIN_OUTPUT_LIMIT).then_some(tokens_left as u32);
        let options = ChatOptions { max_tokens: cap, ..options };
        let sent = request.messages.iter().map(ChatMessage::size).sum::<usize>()
            + request.system.as_ref().map_or(0, String::len);
        let mut retries = 0..RETRIES;
        loop {
            let asking = client.exec_chat(self.target(), request.clone(), Some(&options));
            let answer = pause::timeout(REQUEST_TIMEOUT, asking).await;
            let error = match answer.context("the model did not answer in 10 minutes")? {
                Ok(response) => return Ok(read(response, sent)),
                Err(genai::Error::ChatResponseGeneration { response_body, cause, .. }) => {
                    return Ok(read(mend(*response_body, &cause, &self.iden)?, sent));
                }
                Err(error) => error,
            };
            match retries.next().and_then(|retry| delay(&error, retry)) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return Err(explain(error, &self.url)),
            }
        }
    }

    fn target(&self) -> ServiceTarget {
        ServiceTarget {
            endpoint: Endpoint::from_owned(self.url.as_str()),
            auth: AuthData::from_single(self.key.as_deref().unwrap_or("none")),
            model: self.iden.clone(),
        }
    }
}

/// How long to wait before trying again, if that could help.
fn delay(error: &genai::Error, retry: u32) -> Option<Duration> {
    let is_temporary = match (error.status(), error) {
        (Some(status), _) => status.is_server_error() || matches!(status.as_u16(), 408 | 429),
        (None, genai::Error::WebModelCall { webc_error: webc::Error::Reqwest(why), .. }) => {
            !why.is_builder()
        }
        _ => false,
    };
    let asked = error.headers().and_then(|headers| headers.get("retry-after")?.to_str().ok());
    let asked = asked.and_then(|text| match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    });
    // Subagents that were refused together must not come back together.
    let jitter = 1.0 - fastrand::f64() / 4.0;
    let delay = asked.unwrap_or((FIRST_DELAY * 2u32.pow(retry)).mul_f64(jitter));
    (is_temporary && delay <= MAX_DELAY).then_some(delay)
}

fn explain(error: genai::Error, base: &Url) -> anyhow::Error {
    let genai::Error::WebModelCall { webc_error, .. } = error else { return error.into() };
    match webc_error {
        webc::Error::ResponseFailedStatus { status, body, .. } => {
            let json: Value = serde_json::from_str(&body).unwrap_or_default();
            let place =
                if status == 404 { format!(" under {}", base.path()) } else { String::new() };
            anyhow!("the provider answered {status}{place}: {}", complaint(&json).unwrap_or(&body))
        }
        webc::Error::Reqwest(why) => {
            let host = why.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
            anyhow!("cannot reach the model at {host}: {}", anyhow::Error::new(why).root_cause())
        }
        _ => anyhow!("the provider's answer is not JSON; check --base-url"),
    }
}

fn complaint(body: &Value) -> Option<&str> {
    let pointers =
        ["/error/message", "/error", "/choices/0/message/refusal", "/promptFeedback/blockReason"];
    pointers
        .iter()
        .find_map(|pointer| body.pointer(pointer)?.as_str().filter(|why| !why.is_empty()))
}

fn read(response: ChatResponse, sent_bytes: usize) -> Reply {
    let count = |tokens: Option<i32>, bytes: usize| {
        tokens.map_or(bytes / BYTES_PER_TOKEN, |tokens| tokens.max(0) as usize) as u64
    };
    let raw = response.captured_raw_body.clone().unwrap_or_default();
    let input = count(response.usage.prompt_tokens, sent_bytes);
    let output = count(response.usage.completion_tokens, response.content.size());
    let usage = Usage::of_tokens(input, output, raw["usage"]["cost"].as_f64());
    let text = response.texts().concat();
    let turn = match (&response.stop_reason, complaint(&raw)) {
        (_, Some(why)) => Err(anyhow!("the model refused: {why}")),
        (Some(StopReason::MaxTokens(_)), _) => {
            Err(anyhow!("the model's answer was cut off at its length limit"))
        }
        _ if text.starts_with("<think>") => Err(anyhow!("the model stopped while it was thinking")),
        (Some(StopReason::ContentFilter(why)), _) => Err(anyhow!("the model refused ({why})")),
        (Some(StopReason::Other(why)), _) if why == "MALFORMED_FUNCTION_CALL" => Ok(Turn::Garbled),
        (Some(StopReason::Other(why)), _) if !why.starts_with("eos") => {
            Err(anyhow!("the model stopped early ({why})"))
        }
        (Some(StopReason::ToolCall(_)), _) if response.tool_calls().is_empty() => Ok(Turn::Garbled),
        _ => Ok(Turn::Said(
            response
                .into_assistant_message_for_tool_use()
                .unwrap_or_else(|| ChatMessage::assistant(&text)),
        )),
    };
    Reply { usage, text, turn }
}

/// The library rejects a whole reply in OpenAI's format if one call's arguments are not JSON.
fn mend(body: Value, cause: &str, model: &ModelIden) -> Result<ChatResponse> {
    let choice = &body["choices"][0];
    let Some(calls) = choice["message"]["tool_calls"].as_array() else {
        bail!("the model gave no answer: {}", complaint(&body).unwrap_or(cause));
    };
    let call = |(number, call): (usize, &Value)| {
        let written = &call["function"]["arguments"];
        let parsed = written
            .as_str()
            .and_then(|text| serde_json::from_str(if text.is_empty() { "{}" } else { text }).ok());
        ToolCall {
            call_id: call["id"].as_str().map_or_else(|| format!("call_{number}"), str::to_owned),
            fn_name: call["function"]["name"].as_str().unwrap_or_default().to_owned(),
            fn_arguments: parsed.unwrap_or_else(|| json!({ MALFORMED: written })),
            thought_signatures: None,
        }
    };
    let mut content = MessageContent::from_tool_calls(calls.iter().enumerate().map(call).collect());
    if let Some(text) = choice["message"]["content"].as_str() {
        content.prepend(text.to_owned());
    }
    Ok(ChatResponse {
        content,
        reasoning_content: None,
        model_iden: model.clone(),
        provider_model_iden: model.clone(),
        stop_reason: choice["finish_reason"].as_str().map(|why| why.to_owned().into()),
        usage: serde_json::from_value(body["usage"].clone()).unwrap_or_default(),
        response_id: None,
        captured_raw_body: Some(body),
    })
}
