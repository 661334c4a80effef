//! The paths by which the hooks and other commands reach snapshots.

pub(crate) use crate::commands::persistence::{error_reply, reload};
pub(crate) use crate::exec::persistence::{check, is_failing};
