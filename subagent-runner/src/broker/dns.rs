//! The name server that a script without an open network talks to (RFC 1035).
//!
//! It knows only the names that the task was granted. No query leaves the machine, so none can
//! carry data out, and the name in a refused one makes an exact hint.

use std::net::IpAddr;

use super::Session;
use crate::sandbox::{Act, Host, Refusal, Remedy};

const HEADER: usize = 12;
const A: u16 = 1;
const PTR: u16 = 12;
const AAAA: u16 = 28;
const NO_SUCH_NAME: u8 = 3;
/// As many AAAA records as fit in 512 bytes beside the longest question.
const MAX_ANSWERS: usize = 8;

struct Question<'a> {
    name: String,
    kind: u16,
    /// The query up to the end of its question.
    echo: &'a [u8],
}

/// The words after `keyword` in resolv.conf(5).
fn configured(keyword: &str) -> Vec<String> {
    let text = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let lines = text.lines().map(str::split_whitespace);
    let values = lines.filter_map(|mut words| (words.next() == Some(keyword)).then_some(words));
    values.flatten().map(str::to_ascii_lowercase).collect()
}

/// Whether libc sends its queries to `address`. A query to any other server is a check of that
/// server, which the broker must not answer in its place.
pub fn is_system_resolver(address: IpAddr) -> bool {
    let servers = configured("nameserver");
    let is_it = |server: &String| server.split('%').next() == Some(&address.to_string());
    if servers.is_empty() { address.is_loopback() } else { servers.iter().any(is_it) }
}

pub fn answer(session: &Session, query: &[u8]) -> Option<Vec<u8>> {
    let question = parse(query)?;
    let name = &question.name;
    // Many programs look up the machine's own name, or an address, without needing the answer.
    // Neither is reported as a refusal.
    let own = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_known = |name: &str| {
        name == own || name == "localhost" || session.listed_names().any(|listed| listed == name)
    };
    let addresses = match question.kind {
        A | AAAA if is_known(name) => session.resolve(name),
        A | AAAA => {
            let asked_for = without_search_domain(name, &own);
            if !is_known(asked_for) && asked_for.parse::<Host>().is_ok() {
                let remedy = Remedy::Destination(asked_for.to_owned());
                session.refuse(Refusal::new(Act::Resolve, asked_for, remedy));
            }
            Vec::new()
        }
        PTR => Vec::new(),
        _ => {
            session.refuse(Refusal::new(Act::Resolve, name, Remedy::Network));
            Vec::new()
        }
    };
    Some(encode(&question, &addresses))
}

/// The name that the script asked for, if libc has added a search domain to it. A name with one
/// label left is taken whole, as `db.example.com` is on a machine in `example.com`.
fn without_search_domain<'a>(name: &'a str, own_name: &str) -> &'a str {
    let mut domains = [configured("search"), configured("domain")].concat();
    if let Some((_, domain)) = own_name.split_once('.') {
        domains.push(domain.to_owned());
    }
    let without =
        |domain: &String| name.strip_suffix(domain.trim_end_matches('.'))?.strip_suffix('.');
    domains.iter().filter_map(without).min_by_key(|rest| rest.len()).unwrap_or(name)
}

fn parse(query: &[u8]) -> Option<Question<'_>> {
    let mut labels = Vec::new();
    let mut at = HEADER;
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?));
        at += 1 + length;
    }
    let echo = query.get(..at + 5).filter(|echo| echo.len() <= HEADER + 259)?;
    let kind = u16::from_be_bytes([echo[at + 1], echo[at + 2]]);
    Some(Question { name: labels.join(".").to_ascii_lowercase(), kind, echo })
}

fn encode(question: &Question<'_>, addresses: &[IpAddr]) -> Vec<u8> {
    let records = addresses.iter().filter_map(|address| match (address, question.kind) {
        (IpAddr::V4(address), A) => Some(address.octets().to_vec()),
        (IpAddr::V6(address), AAAA) => Some(address.octets().to_vec()),
        _ => None,
    });
    let records: Vec<Vec<u8>> = records.take(MAX_ANSWERS).collect();
    let code = if addresses.is_empty() { NO_SUCH_NAME } else { 0 };
    let mut reply = question.echo.to_vec();
    // A response, with recursion desired and available; one question; the number of answers.
    reply[2..HEADER].copy_from_slice(&[
        0x81,
        0x80 | code,
        0,
        1,
        0,
        records.len() as u8,
        0,
        0,
        0,
        0,
    ]);
    for data in records {
        // The question's name and type; class IN; a minute to live.
        reply.extend([0xC0, HEADER as u8, 0, question.kind as u8, 0, 1, 0, 0, 0, 60]);
        reply.extend([0, data.len() as u8]);
        reply.extend(data);
    }
    reply
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_query_gets_silence_or_a_reply_that_fits(query in prop::collection::vec(0..4u8, 0..400)) {
            if let Some(question) = parse(&query) {
                let reply = encode(&question, &[IpAddr::from([1; 16]); 40]);
                prop_assert!(reply.len() <= 512);
                prop_assert_eq!(parse(&reply).map(|echoed| echoed.name), Some(question.name));
            }
        }
    }
}
