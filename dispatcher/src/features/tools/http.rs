//! `http`: a request to a host that the task may reach, checked again at each redirect.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode, Url};
use serde_json::json;
use subagent_runner::sandbox::{Act, Destination, Host, Network, Refusal, Remedy};

use super::ToolCalls;
use crate::core::evidence::List;
use crate::core::json::Json;
use crate::core::tools::{Answer, MAX_MESSAGE_BYTES, ToolError, params};
use crate::resources::blocking;
use crate::resources::web::{self, ChosenBy};

const MAX_REDIRECTS: usize = 10;
/// Only a few of a task's bodies that are larger than this are read at once, to bound its memory.
const SMALL_BODY_BYTES: usize = 64 << 10;

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> ToolError {
    ToolError::failed(anyhow::Error::new(error))
}

pub async fn call(calls: &ToolCalls, params: params::Http) -> Answer {
    let mut url = Url::parse(&params.url)
        .map_err(|why| ToolError::invalid_params(format!("`url`: {why}")))?;
    let mut method: Method = params
        .method
        .map_or(Ok(Method::GET), |name| name.to_uppercase().parse())
        .map_err(ToolError::invalid_params)?;
    let mut headers = HeaderMap::new();
    for (name, value) in &params.headers {
        headers.insert(
            HeaderName::try_from(name).map_err(ToolError::invalid_params)?,
            value.parse().map_err(ToolError::invalid_params)?,
        );
    }
    let mut body = params.body.map(|json| {
        serde_json::from_str(json.as_str()).unwrap_or_else(|_| {
            headers
                .entry(header::CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
            json.as_str().to_owned()
        })
    });
    for _ in 0..=MAX_REDIRECTS {
        let target = permitted(calls, &url).await?;
        let client = web::client(&url, ChosenBy::Script).await.map_err(ToolError::failed)?;
        let mut request = client.request(method.clone(), target).headers(headers.clone());
        if let Some(body) = &body {
            request = request.body::<String>(body.clone());
        }
        calls.evidence.add(List::Urls, url.as_str());
        let response = request.send().await.map_err(failed)?;
        let location =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
        else {
            return read(calls, response).await;
        };
        let becomes_get = match response.status() {
            StatusCode::SEE_OTHER => method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => method == Method::POST,
            _ => false,
        };
        if becomes_get {
            method = Method::GET;
            body = None;
            headers.remove(header::CONTENT_TYPE);
            headers.remove(header::CONTENT_LENGTH);
        }
        // Any header may be a credential, and it was meant for the first server.
        if next.origin() != url.origin() {
            headers.clear();
        }
        url = next;
    }
    Err(ToolError::failed(format!("more than {MAX_REDIRECTS} redirects")))
}

/// The URL to request, if the task may.
async fn permitted(calls: &ToolCalls, url: &Url) -> Result<Url, ToolError> {
    let host = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https"));
    let (Some(Ok(host)), Some(port)) = (host.map(str::parse::<Host>), url.port_or_known_default())
    else {
        return Err(ToolError::invalid_params("only http and https URLs work"));
    };
    let network = calls.plan().sandbox.as_ref().map_or(&Network::Open, |sandbox| &sandbox.network);
    let wanted = Destination { host: host.clone(), port: Some(port) };
    if network.covers(&wanted) {
        return Ok(url.clone());
    }
    let network = network.clone();
    let mut by_address = url.clone();
    match blocking::run(move || granted_address(&network, &host, port)).await {
        Some(granted) if by_address.set_ip_host(granted.ip()).is_ok() => Ok(by_address),
        _ => {
            let remedy = Remedy::Destination(wanted.to_string());
            Err(calls.refuse(Refusal::new(Act::Connect, &wanted, remedy)))
        }
    }
}

/// An address of `host` to which the script could connect by itself, by the broker's own rule. No
/// name is looked up that could carry data out: only `localhost`, and those that are granted.
fn granted_address(network: &Network, host: &Host, port: u16) -> Option<SocketAddr> {
    let addresses = match host {
        Host::Address(address) => vec![*address],
        Host::Name(name) if name == "localhost" => Host::look_up(name),
        Host::Name(_) => Vec::new(),
    };
    let mut candidates = addresses.into_iter().map(|address| SocketAddr::new(address, port));
    candidates.find(|&candidate| network.allows(candidate, Host::look_up))
}

async fn read(calls: &ToolCalls, mut response: Response) -> Answer {
    let mut body = Vec::new();
    let mut permit = None;
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(ToolError::too_large("the body"));
        }
        if body.len() > SMALL_BODY_BYTES && permit.is_none() {
            permit = Some(calls.downloads.wait().await);
        }
    }
    let joined = |name| {
        let values = response
            .headers()
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    let headers: BTreeMap<&str, String> =
        response.headers().keys().map(|name| (name.as_str(), joined(name))).collect();
    let text = String::from_utf8_lossy(&body);
    let mut result =
        json!({ "status": response.status().as_u16(), "headers": headers, "body": text });
    if text.as_bytes() != body {
        result["lossy"] = true.into();
    }
    Ok(Json::of(&result))
}
