//! The boundary with JavaScript: reading values, calling functions, and returning outcomes.

mod call;
mod callback;
mod outcome;
mod unknown_options;
mod value;

pub use self::call::*;
pub use self::callback::*;
pub use self::outcome::*;
pub use self::unknown_options::*;
pub use self::value::*;
