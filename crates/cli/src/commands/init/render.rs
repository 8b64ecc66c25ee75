//! Rendering the files of `templates/`.
//!
//! They are Jinja templates whose values are written `[[ name ]]`, because `{{KEY}}` is a prompt's
//! own placeholder and must reach the user's file.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};
use sandcastle_core::error::{Error, Result};

/// The text of a file in `templates/`, which is compiled in.
macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../../../templates/", $name))
    };
}
pub(super) use template;

pub fn render(template: &str, variables: &Value) -> Result<String> {
    let render = || {
        let mut syntax = SyntaxConfig::builder();
        syntax.variable_delimiters("[[", "]]").trim_blocks(true).keep_trailing_newline(true);
        let mut environment = Environment::new();
        environment.set_syntax(syntax.build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_template("sandbox.ts.in", template!("sandbox.ts.in"))?;
        environment.add_template("setup.ts.in", template!("setup.ts.in"))?;
        environment.render_str(template, variables.clone())
    };
    render().map_err(|error| {
        let message = format!("Internal error in Sandcastle, please report it: {error}");
        Error::plain(message).caused_by(error)
    })
}

#[cfg(test)]
mod tests {
    use minijinja::context;
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    fn variables(value: &str) -> Value {
        context! { yes => true, no => false, value }
    }

    #[test]
    fn conditions_nest_and_leave_no_blank_lines() {
        let template = "{% if yes %}\r\na\n{% if not yes %}\nb\n{% else %}\nc\n{% endif %}\n\
                        {% else %}\n{% if yes %}\nd\n{% endif %}\n{% endif %}\ne\n";
        assert_eq!(render(template, &variables("")).unwrap(), "a\nc\ne\n");
    }

    #[test]
    fn a_prompts_placeholders_are_kept() {
        assert_eq!(render("{{TASK}} [[ value ]]", &variables("<a>")).unwrap(), "{{TASK}} <a>");
    }

    #[test]
    fn a_mistake_in_a_template_is_an_error() {
        for template in ["{% if yes %}", "{% endif %}", "{% if maybe %}{% endif %}", "[[ other ]]"]
        {
            assert!(render(template, &variables("")).is_err(), "{template}");
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_value_is_never_read_as_a_template(
            value in r"(\[\[|\]\]|value|\{% if no %\}|\{% endif %\}|\n|\$&){0,8}",
        ) {
            let rendered = render("<[[ value ]]>[[ value ]]\n", &variables(&value)).unwrap();
            prop_assert_eq!(rendered, format!("<{value}>{value}\n"));
        }
    }
}
