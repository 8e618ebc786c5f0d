//! `http`: a request to a host that the task may reach, checked again at each redirect.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::json;
use subagent_runner::sandbox::{Act, Destination, Host, Network, Refusal, Remedy};

use super::{Answer, Caller, MOST_MESSAGE_BYTES, ToolError};
use crate::core::json::Json;
use crate::resources::web::{self, Chooser};

const MOST_REDIRECTS: usize = 10;
/// A body beyond this waits for one of the task's few turns to download.
const SMALL_BODY: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    url: String,
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Text, or any other JSON to send as JSON.
    body: Option<Json>,
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> ToolError {
    ToolError::new("failed", anyhow::Error::new(error))
}

pub async fn call(caller: &Caller<'_>, params: Params) -> Answer {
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
    for _ in 0..=MOST_REDIRECTS {
        let target = permitted(caller, &url)?;
        let client = web::client(&url, Chooser::Script)
            .await
            .map_err(|why| ToolError::new("failed", why))?;
        let mut request = client.request(method.clone(), target).headers(headers.clone());
        if let Some(body) = &body {
            request = request.body::<String>(body.clone());
        }
        caller.plan.record_url(url.as_str());
        let response = request.send().await.map_err(failed)?;
        let location =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
        else {
            return read(caller, response).await;
        };
        let becomes_get = match response.status() {
            StatusCode::SEE_OTHER => method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => method == Method::POST,
            _ => false,
        };
        if becomes_get {
            (method, body) = (Method::GET, None);
            headers.remove(header::CONTENT_TYPE);
            headers.remove(header::CONTENT_LENGTH);
        }
        // Any header may be a credential, and it was meant for the first server.
        if next.origin() != url.origin() {
            headers.clear();
        }
        url = next;
    }
    Err(ToolError::new("failed", format!("more than {MOST_REDIRECTS} redirects")))
}

/// The URL to request, if the task may. No name is looked up unless it is granted.
fn permitted(caller: &Caller<'_>, url: &Url) -> Result<Url, ToolError> {
    let host = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https"));
    let host: Host = host
        .and_then(|host| host.parse().ok())
        .ok_or_else(|| ToolError::invalid_params("only http and https URLs work"))?;
    let network = caller.plan.sandbox.as_ref().map_or(&Network::Open, |sandbox| &sandbox.network);
    let to = |host| Destination { host, port: url.port_or_known_default() };
    let wanted = to(host);
    if network.covers(&wanted) {
        return Ok(url.clone());
    }
    // A script's own connection would find that these are the same place.
    let (name, address) =
        (Host::Name("localhost".into()), Host::Address(Ipv4Addr::LOCALHOST.into()));
    if wanted.host == address && network.covers(&to(name.clone())) {
        return Ok(url.clone());
    }
    let mut by_address = url.clone();
    if wanted.host == name
        && network.covers(&to(address))
        && by_address.set_ip_host(Ipv4Addr::LOCALHOST.into()).is_ok()
    {
        return Ok(by_address);
    }
    Err(caller.refuse(Refusal::new(Act::Connect, &wanted, Remedy::Destination(wanted.to_string()))))
}

async fn read(caller: &Caller<'_>, mut response: Response) -> Answer {
    let (mut body, mut turn) = (Vec::new(), None);
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_MESSAGE_BYTES {
            return Err(ToolError::too_large("the body"));
        }
        if body.len() > SMALL_BODY && turn.is_none() {
            turn = Some(caller.downloads.acquire().await);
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
