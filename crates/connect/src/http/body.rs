//! Reads a reply's body, and makes sure that it is the value itself: whole, and not encoded.

use reqwest::header::{CONTENT_ENCODING, CONTENT_RANGE, HeaderMap, HeaderName, TRANSFER_ENCODING};
use reqwest::{Response, StatusCode};
use tidewall_shield::{Allowance, LoadError, Loaded};

use super::service::failed;
use crate::{MAX_VALUE_LEN, TOO_LARGE};

/// An error page up to this size is read, so that its connection can be used again.
const MAX_ERROR_PAGE_LEN: usize = 64 << 10;
/// The client's read buffer grows to about this.
const READ_BUFFER: usize = 384 << 10;

/// The value of a successful reply.
pub(super) async fn read_value(mut response: Response, allowance: &Allowance) -> Result<Loaded, LoadError> {
    if let Some(unusable_reason) = unusable_reason(&response) {
        discard(response).await;
        return Ok(Loaded::Failed(unusable_reason));
    }
    let announced = usize::try_from(response.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
    if announced > MAX_VALUE_LEN {
        return Ok(Loaded::Failed(TOO_LARGE.into()));
    }
    let mut body = Vec::new();
    grow(&mut body, announced, allowance).await?;
    // A body that ends before its announced length or its last chunk is an error here.
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        let len = body.len() + chunk.len();
        if len > MAX_VALUE_LEN {
            return Ok(Loaded::Failed(TOO_LARGE.into()));
        }
        if len > body.capacity() {
            // Doubling also covers the moment at which the body is held twice.
            let capacity = len.max(2 * body.capacity()).min(MAX_VALUE_LEN);
            grow(&mut body, capacity, allowance).await?;
        }
        body.extend_from_slice(&chunk);
    }
    let whole = format!("bytes 0-{}/{}", body.len().saturating_sub(1), body.len());
    if response.headers().get_all(CONTENT_RANGE).iter().any(|range| *range != whole) {
        return Ok(Loaded::Failed("the reply has a Content-Range, so it is only part of the value".into()));
    }
    body.shrink_to_fit();
    Ok(Loaded::Found(body.into()))
}

async fn grow(body: &mut Vec<u8>, capacity: usize, allowance: &Allowance) -> Result<(), LoadError> {
    allowance.hold_buffers(capacity.min(READ_BUFFER)).await.map_err(LoadError::new)?;
    allowance.hold_values(capacity, 1).await.map_err(LoadError::new)?;
    body.reserve_exact(capacity - body.len());
    Ok(())
}

pub(super) async fn discard(mut response: Response) {
    let mut len = 0;
    while len <= MAX_ERROR_PAGE_LEN
        && let Ok(Some(chunk)) = response.chunk().await
    {
        len += chunk.len();
    }
}

/// The reason, if the status or the headers show that the body is not the value.
fn unusable_reason(response: &Response) -> Option<String> {
    let status = response.status();
    if matches!(status, StatusCode::PARTIAL_CONTENT | StatusCode::IM_USED) {
        return Some(format!("HTTP {status}, which is not the whole value"));
    }
    // The client undoes chunking, and no other coding.
    let header = [(CONTENT_ENCODING, "identity"), (TRANSFER_ENCODING, "chunked")]
        .into_iter()
        .find_map(|(header, harmless)| coding_besides(response.headers(), &header, harmless));
    header
        .map(|coding| format!("the reply is encoded as {coding:?}, although none but identity was accepted"))
}

fn coding_besides(headers: &HeaderMap, header: &HeaderName, harmless: &str) -> Option<String> {
    let codings = headers.get_all(header).iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let is_harmless = |coding: &[u8]| {
        ["", "identity", harmless].iter().any(|known| coding.eq_ignore_ascii_case(known.as_bytes()))
    };
    let coding = codings.map(<[u8]>::trim_ascii).find(|coding| !is_harmless(coding))?;
    Some(String::from_utf8_lossy(coding).into_owned())
}
