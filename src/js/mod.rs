//! The boundary with JavaScript: reading values, calling functions, and returning outcomes.

pub mod call;
mod callback;
pub mod export;
pub mod terminal;
mod value;

pub use self::call::Call;
pub use self::callback::{BuiltIn, Callback, FromJs, Method};
pub use self::export::{Failure, Outcome, Pending};
pub use self::export::{async_export, async_with_options, sync_export, sync_with_options};
pub use self::terminal::Terminal;
pub use self::value::{Js, Json, MILLISECONDS, SECONDS};
