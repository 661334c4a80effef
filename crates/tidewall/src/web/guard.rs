//! Who may see the dashboard, which shows the names of keys.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidewall_server::Server;

const NEEDS_PASSWORD: &str = "The dashboard needs the server's password, with the user name `default` or none. \
    An ACL user needs +info and %R~*.\n";
const FOREIGN_HOST: &str = "Without a password, the dashboard answers only to localhost and to IP addresses. \
    Use one of those, or set requirepass.\n";
const NOT_LOCAL: &str = "Without a password, the dashboard is for this machine only. \
    Set requirepass, or set protected-mode to no.\n";

pub(super) async fn admit(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    match refusal(&server, peer, request.headers()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

fn refusal(server: &Server, peer: SocketAddr, headers: &HeaderMap) -> Option<Response> {
    let login = login(headers);
    let login = login.as_ref().map(|(name, password)| (&name[..], &password[..]));
    let Some(viewer) = server.viewer(login, peer).filter(|viewer| viewer.may_look) else {
        let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Tidewall", charset="UTF-8""#)];
        return Some((StatusCode::UNAUTHORIZED, challenge, NEEDS_PASSWORD).into_response());
    };
    if viewer.knew_password {
        return None;
    }
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let reason = reason_to_refuse(peer.ip(), host, server.settings().protected_mode)?;
    Some((StatusCode::FORBIDDEN, reason).into_response())
}

/// The name and the password of Basic authentication.
fn login(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let header = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some((pair[..colon].to_vec(), pair[colon + 1..].to_vec()))
}

/// For a request without a password. This stops DNS rebinding: any web site can point its own name at 127.0.0.1 and
/// so read local pages through a visitor's browser, but then the request has that name as its host.
fn reason_to_refuse(peer: IpAddr, host: &str, is_protected: bool) -> Option<&'static str> {
    let is_ours = |name: &str| {
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    if is_protected && !peer.to_canonical().is_loopback() {
        Some(NOT_LOCAL)
    } else if host.parse::<Authority>().is_ok_and(|authority| is_ours(authority.host())) {
        None
    } else {
        Some(FOREIGN_HOST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_keeps_other_machines_out() {
        let reason =
            |peer: &str, host, is_protected| reason_to_refuse(peer.parse().unwrap(), host, is_protected);
        assert_eq!(reason("192.0.2.7", "localhost:9379", true), Some(NOT_LOCAL));
        assert_eq!(reason("192.0.2.7", "192.0.2.1:9379", false), None);
        assert_eq!(reason("192.0.2.7", "cache.example:9379", false), Some(FOREIGN_HOST));
        assert_eq!(reason("::ffff:127.0.0.1", "[::1]:9379", true), None);
    }
}
