//! `sandcastle --completions`: shell completion scripts.

use crate::ui::text;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Sh,
    Bash,
    Fish,
    Zsh,
}

impl Shell {
    pub fn script(self, mut command: clap::Command) -> String {
        let generator = match self {
            // POSIX has no completion, and a shell such as dash can't even parse Bash's.
            Self::Sh => {
                let eval = text::command(["eval", &Self::Bash.script(command)]);
                return format!("if [ -n \"${{BASH_VERSION-}}\" ]; then {eval}; fi\n");
            }
            Self::Bash => clap_complete::Shell::Bash,
            Self::Fish => clap_complete::Shell::Fish,
            Self::Zsh => clap_complete::Shell::Zsh,
        };
        let mut script = Vec::new();
        clap_complete::generate(generator, &mut command, "sandcastle", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}
