//! The log file's layout.

use super::{Event, Layout};

#[derive(Default)]
pub struct Plain {
    mid_line: bool,
}

impl Plain {
    fn line(&mut self, text: &str, out: &mut String) {
        self.finish(out);
        out.extend([text, "\n"]);
    }
}

impl Layout for Plain {
    fn draw(&mut self, event: Event<'_>, out: &mut String) {
        match event {
            Event::Title(_) | Event::Text("") => {}
            Event::Text(text) => {
                out.push_str(text);
                self.mid_line = !text.ends_with('\n');
            }
            Event::Status(_, text)
            | Event::TaskStarted(text)
            | Event::Raw(text)
            | Event::Failure(text) => {
                self.line(text, out);
            }
            Event::Summary { title, rows } => {
                self.line(title, out);
                rows.iter().for_each(|(key, value)| self.line(&format!("  {key}: {value}"), out));
            }
            Event::TaskEnded { title, ending, details, took } => {
                details.iter().for_each(|detail| self.line(&format!("  {detail}"), out));
                self.line(&ending.line(title, took), out);
            }
            Event::ToolCall { name, args } => self.line(&format!("{name}({args})"), out),
        }
    }

    fn finish(&mut self, out: &mut String) {
        if std::mem::take(&mut self.mid_line) {
            out.push('\n');
        }
    }
}
