//! The little language of `templates/`.
//!
//! `@@NAME@@` is a value, which is never read as a template itself. Lines of `@@if flag`,
//! `@@if !flag`, `@@else` and `@@end` choose the lines between them, and may nest.

use sandcastle_core::error::{Error, Result};

pub struct Facts {
    pub flags: Vec<(&'static str, bool)>,
    pub values: Vec<(&'static str, String)>,
}

impl Facts {
    pub fn render(&self, template: &str) -> Result<String> {
        let mut text = String::new();
        let mut conditions = Vec::new();
        for line in template.lines() {
            if let Some(condition) = line.strip_prefix("@@if ") {
                let name = condition.trim_start_matches('!');
                conditions.push(*look_up(&self.flags, name)? == (name == condition));
            } else if line == "@@else" || line == "@@end" {
                let held = conditions.pop().ok_or_else(|| broken(line))?;
                conditions.extend((line == "@@else").then_some(!held));
            } else if !conditions.contains(&false) {
                for (at, piece) in line.split("@@").enumerate() {
                    text += if at % 2 == 0 { piece } else { look_up(&self.values, piece)? };
                }
                text.push('\n');
            }
        }
        if conditions.is_empty() { Ok(text) } else { Err(broken("@@if")) }
    }
}

fn look_up<'a, T>(table: &'a [(&str, T)], name: &str) -> Result<&'a T> {
    table.iter().find(|entry| entry.0 == name).map(|entry| &entry.1).ok_or_else(|| broken(name))
}

fn broken(at: &str) -> Error {
    Error::plain(format!("Internal error in Sandcastle, please report it: bad template at {at}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    fn facts(value: &str) -> Facts {
        Facts { flags: vec![("yes", true), ("no", false)], values: vec![("V", value.into())] }
    }

    #[test]
    fn conditions_nest() {
        let template =
            "@@if yes\r\na\n@@if !yes\nb\n@@else\nc\n@@end\n@@else\n@@if yes\nd\n@@end\n@@end\ne";
        assert_eq!(facts("").render(template).unwrap(), "a\nc\ne\n");
    }

    #[test]
    fn a_slip_in_a_template_is_an_error() {
        for template in ["@@if yes", "@@end", "@@if maybe\n@@end", "@@W@@"] {
            assert!(facts("").render(template).is_err(), "{template}");
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_value_is_never_read_as_a_template(value in "(@@|V|if no|end|\n|\\$&){0,8}") {
            let rendered = facts(&value).render("<@@V@@>@@V@@").unwrap();
            prop_assert_eq!(rendered, format!("<{value}>{value}\n"));
        }
    }
}
