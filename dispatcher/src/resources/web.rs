//! HTTP clients, each built when it is first needed.

use anyhow::Result;
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use tokio::sync::OnceCell;

const MAX_REDIRECTS: usize = 5;

/// Who chose the address.
#[derive(Clone, Copy)]
pub enum ChosenBy {
    /// The request goes straight there, and its caller checks each redirect.
    Script,
    /// HTTPS goes through the user's proxy, and redirects are followed within the origin.
    User,
}

/// The client for requests to `url`.
pub async fn client(url: &Url, chosen_by: ChosenBy) -> Result<&'static Client> {
    static CLIENTS: [[OnceCell<Client>; 2]; 2] =
        [const { [const { OnceCell::const_new() }; 2] }; 2];
    let is_secure = url.scheme() == "https";
    let building = || super::blocking::run(move || build(is_secure, chosen_by));
    CLIENTS[chosen_by as usize][usize::from(is_secure)].get_or_try_init(building).await
}

fn build(is_secure: bool, chosen_by: ChosenBy) -> Result<Client> {
    #[expect(deprecated, reason = "the other provider adds minutes of C to every build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .user_agent(concat!("dispatcher/", env!("CARGO_PKG_VERSION")))
        .pool_max_idle_per_host(8);
    let builder = match chosen_by {
        ChosenBy::Script => builder.no_proxy().no_gzip().redirect(Policy::none()),
        ChosenBy::User => builder.redirect(Policy::custom(|redirect| {
            let earlier = redirect.previous();
            let stays = earlier.iter().all(|url| url.origin() == redirect.url().origin());
            if stays && earlier.len() <= MAX_REDIRECTS {
                redirect.follow()
            } else {
                redirect.stop()
            }
        })),
    };
    // Loading the machine's certificates takes many milliseconds, and plain HTTP needs none.
    Ok(if is_secure { builder } else { builder.no_proxy().tls_certs_only([]) }.build()?)
}
