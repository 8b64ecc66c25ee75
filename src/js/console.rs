//! Writes to the script's stdout and stderr, through `write()` in `js/host.ts`.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use sandcastle_core::events::Console;
use sandcastle_core::secrets;

use super::callback::Callback;
use super::outcome::Json;

pub struct JsConsole {
    write: Callback<()>,
    has_colour: bool,
    needs_flush: AtomicBool,
}

impl JsConsole {
    pub fn new(write: Callback<()>, has_colour: bool) -> Self {
        Self { write, has_colour, needs_flush: AtomicBool::new(false) }
    }

    fn send(&self, stream: &str, text: &str) {
        self.write.send(Json::of([stream, &secrets::redact(text)]));
        self.needs_flush.store(true, Ordering::SeqCst);
    }
}

#[async_trait]
impl Console for JsConsole {
    fn out(&self, text: String) {
        self.send("stdout", &text);
    }

    fn log(&self, line: String) {
        self.send("log", &line);
    }

    fn err(&self, text: String) {
        self.send("stderr", &text);
    }

    fn has_colour(&self) -> bool {
        self.has_colour
    }

    /// Calls run in order, so an empty write returns only after all earlier ones.
    async fn flush(&self) {
        if self.needs_flush.swap(false, Ordering::SeqCst) {
            self.write.call(Json::of(["stdout", ""])).await.ok();
        }
    }
}
