//! HTTP clients, each built when it is first needed.

use anyhow::Result;
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use tokio::sync::OnceCell;

const MOST_REDIRECTS: usize = 5;

/// Who chose the address.
#[derive(Clone, Copy)]
pub enum Chooser {
    /// The request goes straight there, and its caller checks each redirect.
    Script,
    /// HTTPS goes through the user's proxy, and redirects are followed within the origin.
    User,
}

pub async fn client(url: &Url, chooser: Chooser) -> Result<&'static Client> {
    static CLIENTS: [[OnceCell<Client>; 2]; 2] =
        [const { [const { OnceCell::const_new() }; 2] }; 2];
    let is_secure = url.scheme() == "https";
    let building =
        || async { tokio::task::spawn_blocking(move || build(is_secure, chooser)).await? };
    CLIENTS[chooser as usize][usize::from(is_secure)].get_or_try_init(building).await
}

fn build(is_secure: bool, chooser: Chooser) -> Result<Client> {
    #[expect(deprecated, reason = "the other provider adds minutes of C to every build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .user_agent(concat!("dispatcher/", env!("CARGO_PKG_VERSION")))
        .pool_max_idle_per_host(8);
    let builder = match chooser {
        Chooser::Script => builder.no_proxy().no_gzip().redirect(Policy::none()),
        Chooser::User => builder.redirect(Policy::custom(|redirect| {
            let earlier = redirect.previous();
            let stays = earlier.iter().all(|url| url.origin() == redirect.url().origin());
            if stays && earlier.len() <= MOST_REDIRECTS {
                redirect.follow()
            } else {
                redirect.stop()
            }
        })),
    };
    // Loading the machine's certificates takes many milliseconds, and plain HTTP needs none.
    Ok(if is_secure { builder } else { builder.no_proxy().tls_certs_only([]) }.build()?)
}
