//! The text that goes into and comes out of an agent: prompt files, `.env` and structured output.

pub mod dotenv;
mod expand;
mod markdown;
pub mod output;
mod script;
mod template;
mod text_file;

pub use self::expand::Prompt;
pub use self::template::{PromptArg, PromptArgs, PromptTemplate};
