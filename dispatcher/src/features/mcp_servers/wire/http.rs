//! The client's side of a connection over streamable HTTP.
//!
//! The protocol library keeps the session and chooses the headers. Requests are posted here, since
//! the library gives no access to a reply before it has parsed it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use rmcp::model::{
    ClientJsonRpcMessage, ErrorCode, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
};
use sse_stream::Sse;
use tokio::io::{AsyncBufRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::{
    Kind, MAX_MESSAGE_BYTES, MAX_QUICK_BYTES, Unreadable, cannot_read, events, parse, prepare,
    to_json, too_large,
};
use crate::core::json::Json;
use crate::core::text::BOM;
use crate::resources::blocking;

type Error = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct HttpClient(pub reqwest::Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        let JsonRpcMessage::Request(request) = &message else {
            return self
                .0
                .post_message(url, message, session, token, headers)
                .await
                .map_err(without_url);
        };
        let mut post = self.0.post(&*url).headers(HeaderMap::from_iter(headers));
        post = post.header(ACCEPT, format!("{JSON_MIME_TYPE}, {EVENT_STREAM_MIME_TYPE}"));
        if let Some(session) = &session {
            post = post.header(HEADER_SESSION_ID, &**session);
        }
        if let Some(token) = token {
            post = post.bearer_auth(token);
        }
        let response =
            post.json(&to_json(&message)).send().await.map_err(|why| without_url(why.into()))?;
        match response.status() {
            StatusCode::NOT_FOUND if session.is_some() => Err(Error::SessionExpired),
            // The reply can still come on the session's own stream.
            StatusCode::ACCEPTED if session.is_some() => Ok(Posted::Accepted),
            _ => read_reply(response, request.id.clone()).await,
        }
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, Error> {
        let events = self.0.get_stream(url, session, last_event, token, headers).await?;
        Ok(events.and_then(async |event| Ok(readable(event, None).await)).boxed())
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.0.delete_session(url, session, token, headers).await
    }
}

/// A URL may hold a secret in any part. The error is wrapped so that its cause can be found.
fn without_url(error: Error) -> Error {
    match error {
        Error::Client(error) => io::Error::other(error.without_url()).into(),
        other => other,
    }
}

/// Reads the response to the request that has this `id`.
async fn read_reply(response: Response, id: RequestId) -> Result<Posted, Error> {
    let status = response.status();
    let header = |name: &str| response.headers().get(name)?.to_str().ok().map(str::to_owned);
    let session = header(HEADER_SESSION_ID);
    let media_type = header(CONTENT_TYPE.as_str()).unwrap_or_default().to_lowercase();
    if status.is_success() && media_type.starts_with(EVENT_STREAM_MIME_TYPE) {
        let events = events::read(body_of(response)).then(move |event| {
            let id = id.clone();
            async move {
                Ok(match event {
                    Ok(event) => readable(event, Some(id)).await,
                    Err(events::TooLarge) => Sse::default().data(failure(too_large(), id)),
                })
            }
        });
        return Ok(Posted::Sse(events.boxed(), session));
    }

    let mut body = Vec::new();
    body_of(response).take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut body).await?;
    if body.len() > MAX_MESSAGE_BYTES {
        return Ok(Posted::Json(JsonRpcMessage::error(too_large(), Some(id)), session));
    }
    let is_slow = body.len() > MAX_QUICK_BYTES;
    let reply = blocking::run_if(is_slow, move || reply_in(&body, status, id)).await;
    reply.map(|reply| Posted::Json(reply, session)).map_err(|why| io::Error::other(why).into())
}

fn body_of(response: Response) -> impl AsyncBufRead + Unpin {
    StreamReader::new(response.bytes_stream().map_err(io::Error::other))
}

/// The body answers the request that was posted, whichever `id` it names. The error is for a
/// request that was refused below the level of JSON-RPC.
fn reply_in(
    body: &[u8],
    status: StatusCode,
    id: RequestId,
) -> Result<ServerJsonRpcMessage, String> {
    let text = prepare(body);
    let is_turned_away = matches!(
        status,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS
    );
    let error = match serde_json::from_str::<ServerJsonRpcMessage>(text.trim_start_matches(BOM)) {
        Ok(JsonRpcMessage::Error(reply)) if !is_turned_away => reply.error,
        _ if !status.is_success() => {
            return Err(format!("HTTP {status}: {}", String::from_utf8_lossy(start_of(body))));
        }
        Ok(JsonRpcMessage::Response(reply)) => {
            return Ok(JsonRpcMessage::response(reply.result, id));
        }
        Ok(_) => cannot_read(ErrorCode::INVALID_REQUEST, "it is not a reply"),
        Err(why) => cannot_read(ErrorCode::PARSE_ERROR, why),
    };
    Ok(JsonRpcMessage::error(error, Some(id)))
}

/// This is far more than an error shows, so a credential that is cut here is not seen.
fn start_of(body: &[u8]) -> &[u8] {
    &body[..body.len().min(MAX_QUICK_BYTES)]
}

/// Repairs the message in an event, or puts an error in its place. `request` is the one whose
/// response the event is part of, if that is known.
async fn readable(mut event: Sse, request: Option<RequestId>) -> Sse {
    if let Some(data) = event.data.take() {
        let is_slow = data.len() > MAX_QUICK_BYTES;
        event.data = blocking::run_if(is_slow, move || readable_data(&data, request)).await;
    }
    event
}

/// Data that is no message, such as a `ping`, is left out.
fn readable_data(data: &str, request: Option<RequestId>) -> Option<String> {
    let text = prepare(data.as_bytes());
    let failed = match parse::<ServerJsonRpcMessage>(&text) {
        Ok(JsonRpcMessage::Error(reply)) => request.map(|id| (reply.error, id)),
        Ok(_) => None,
        Err(None) => return None,
        // The server may be waiting for an answer to its own request, and will get none.
        Err(Some(Unreadable { kind: Kind::Request, id, error })) => Some((error, id.and(request)?)),
        Err(Some(Unreadable { id, error, .. })) => Some((error, request.or(id)?)),
    };
    Some(failed.map_or_else(|| text.into_owned(), |(error, id)| failure(error, id)))
}

fn failure(error: ErrorData, id: RequestId) -> String {
    Json::of(&ServerJsonRpcMessage::error(error, Some(id))).into_string()
}
