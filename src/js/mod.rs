//! The boundary with JavaScript: reading values, calling functions, and returning outcomes.

pub mod call;
mod callback;
mod console;
pub mod export;
pub mod outcome;
pub mod terminal;
mod value;

pub use self::call::Call;
pub use self::callback::{BuiltIn, Callback, FromJs, Method};
pub use self::export::{Pending, async_export, async_with_options, sync_export, sync_with_options};
pub use self::outcome::{Failure, Json, Outcome};
pub use self::terminal::Terminal;
pub use self::value::{Js, MILLISECONDS, SECONDS};
