//! Reading the project's `package.json` and lock files, and adding a script.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use sandcastle_core::cache::HookCache;
use sandcastle_core::error::{AtPath, Error, Result};
use sandcastle_core::process::os;
use sandcastle_core::state::atomic;
use serde_json::Value;
use serde_json::value::RawValue;

/// A project that depends on nothing else has a `package.json` only to run Sandcastle.
const TOOLING: [&str; 5] = ["@ai-hero/sandcastle", "tsx", "zod", "typescript", "@types/node"];

const DEPENDENCY_MAPS: [&str; 4] =
    ["dependencies", "devDependencies", "peerDependencies", "optionalDependencies"];

const BOM: char = '\u{feff}';

#[derive(Debug, PartialEq)]
pub struct PackageManager {
    pub name: &'static str,
    lock_files: &'static [&'static str],
    /// Installs in a worktree, and changes no tracked file.
    pub install: &'static str,
}

/// If there are several lock files, the first manager here wins.
static MANAGERS: [PackageManager; 4] = [
    PackageManager {
        name: "bun",
        lock_files: &["bun.lockb", "bun.lock"],
        install: "bun install --frozen-lockfile",
    },
    PackageManager {
        name: "pnpm",
        lock_files: &["pnpm-lock.yaml"],
        // The worktree is a file system of its own, so pnpm would keep its store in it.
        install: "pnpm config set store-dir ~/.pnpm-store && CI=true pnpm install",
    },
    PackageManager {
        name: "yarn",
        lock_files: &["yarn.lock"],
        install: "yarn install --frozen-lockfile",
    },
    PackageManager {
        name: "npm",
        lock_files: &["package-lock.json"],
        install: "npm install --no-save --no-audit --no-fund",
    },
];

pub struct Package {
    path: PathBuf,
    /// Null if `package.json` is missing or invalid.
    manifest: Value,
    pub manager: &'static PackageManager,
}

impl Package {
    pub fn read(dir: &Path) -> Self {
        let path = dir.join("package.json");
        let text = fs::read_to_string(&path).unwrap_or_default();
        let json = text.trim_start_matches(BOM);
        let manifest: Value = serde_json::from_str(json).unwrap_or_default();
        let name = manifest["packageManager"].as_str().and_then(|spec| spec.split('@').next());
        let declared = MANAGERS.iter().find(|it| Some(it.name) == name);
        let locked = MANAGERS.iter().find(|it| it.lock_files.iter().any(|f| dir.join(f).exists()));
        let [.., npm] = &MANAGERS;
        let manager = declared.or(locked).unwrap_or(npm);
        Self { path, manifest, manager }
    }

    pub fn has_manifest(&self) -> bool {
        self.manifest.is_object()
    }

    pub fn is_module(&self) -> bool {
        self.manifest["type"] == "module"
    }

    pub fn depends_on(&self, package: &str) -> bool {
        self.dependencies().any(|(name, _)| name == package)
    }

    /// Whether an agent needs packages installed to work on the project.
    pub fn is_node(&self) -> bool {
        self.dependencies().any(|(name, _)| !TOOLING.contains(&name))
            || self.check_command().is_some()
            || self.is_workspace()
    }

    fn is_workspace(&self) -> bool {
        !self.manifest["workspaces"].is_null()
            || self.path.with_file_name("pnpm-workspace.yaml").exists()
    }

    /// The dependencies on paths outside the project, which a sandbox can't see.
    pub fn outside_packages(&self) -> Vec<&str> {
        let is_outside = |spec: &str| {
            let path = ["file:", "git+file:"].iter().find_map(|scheme| spec.strip_prefix(scheme));
            let path = Path::new(path.unwrap_or(spec));
            path.has_root() || path.starts_with("..")
        };
        let outside = self.dependencies().filter(|(_, spec)| is_outside(spec));
        outside.map(|(name, _)| name).collect()
    }

    /// The command that runs the project's type check and tests.
    pub fn check_command(&self) -> Option<String> {
        // `npm init` writes a test script that only fails.
        let is_usable = |name| self.script(name).is_some_and(|s| !s.contains("no test specified"));
        let scripts = ["typecheck", "test"].into_iter().filter(|&name| is_usable(name));
        let commands = Vec::from_iter(scripts.map(|it| format!("{} run {it}", self.manager.name)));
        (!commands.is_empty()).then(|| commands.join(" && "))
    }

    /// The `key` and `paths` for the install's cache. `None` if it may make other files too.
    pub fn install_cache(&self) -> Option<[Vec<String>; 2]> {
        let dir = self.path.parent()?;
        let read = |name| fs::read_to_string(dir.join(name)).ok();
        if read(".yarnrc.yml").is_some_and(|it| !it.contains("node-modules"))
            || dir.join(".pnp.cjs").exists()
            || is_below_workspace(dir)
        {
            return None;
        }
        // Globs, so that a file which the project gains later counts too.
        let mut key = Vec::from(["package.json", "*lock*", ".*rc*", "patches/*"].map(String::from));
        let (mut paths, mut pnpm) = (vec!["node_modules".to_owned()], Value::Null);
        if let Some(settings) = read("pnpm-workspace.yaml") {
            pnpm = serde_saphyr::from_str(&settings).ok()?;
            key.push("pnpm-workspace.yaml".into());
        }
        let declared = &self.manifest["workspaces"];
        let lists = [&pnpm["packages"], declared, &declared["packages"]];
        let folders =
            lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
        for folder in folders.filter(|it| !it.starts_with('!')).map(|it| it.trim_end_matches('/')) {
            key.push(format!("{folder}/package.json"));
            paths.push(format!("{folder}/node_modules"));
        }
        let installed = HookCache::new(&key, &paths).ok()?.paths_in(dir);
        if installed.iter().filter_map(|it| it.parent()).any(|it| Self::read(it).makes_files()) {
            return None;
        }
        paths.extend(self.script("prepare").map(|_| ".husky/_".into()));
        Some([key, paths])
    }

    /// Whether installing it writes, or depends on, files other than packages and husky's.
    fn makes_files(&self) -> bool {
        let scripts = ["install", "postinstall"].map(|name| self.script(name));
        let prepare = self.script("prepare").filter(|it| !["husky", "husky install"].contains(it));
        let is_local = |spec: &str| spec.starts_with("file:") || spec.starts_with('.');
        scripts.into_iter().chain([prepare]).any(|script| script.is_some())
            || self.dependencies().any(|(name, spec)| is_local(spec) && !TOOLING.contains(&name))
            || ["puppeteer", "cypress", "@prisma/client"].iter().any(|it| self.depends_on(it))
    }

    pub fn script(&self, name: &str) -> Option<&str> {
        self.manifest["scripts"][name].as_str()
    }

    /// Adds the `sandcastle` script, and leaves every other byte as it is.
    pub fn add_script(&self, command: &str) -> Result<()> {
        let text = fs::read_to_string(&self.path).at("read", &self.path)?;
        let edited = with_script(&text, command)
            .ok_or_else(|| Error::plain("its \"scripts\" is not an object"))?;
        let path = os::canonicalize(&self.path).at("open", &self.path)?;
        let written = atomic::write_with(&path, |file| {
            file.write_all(edited.as_bytes())?;
            file.set_permissions(fs::metadata(&path)?.permissions())
        });
        written.at("write", &path)
    }

    /// Each dependency's name, and its version range or path.
    fn dependencies(&self) -> impl Iterator<Item = (&str, &str)> {
        let maps = DEPENDENCY_MAPS.iter().filter_map(|map| self.manifest[map].as_object());
        maps.flatten().map(|(name, spec)| (name.as_str(), spec.as_str().unwrap_or_default()))
    }
}

/// Whether a folder of the repository above `dir` has a workspace, at whose root an install writes.
fn is_below_workspace(dir: &Path) -> bool {
    let below_top = dir.ancestors().take_while(|it| !it.join(".git").exists());
    below_top.filter_map(Path::parent).any(|it| Package::read(it).is_workspace())
}

/// Inserts the script into the text, at a place that `serde_json` finds. Serialising the whole
/// manifest again would reformat the rest of it, such as an array on one line.
fn with_script(text: &str, command: &str) -> Option<String> {
    let manifest = text.trim_start_matches(BOM).trim();
    let members: HashMap<String, &RawValue> = serde_json::from_str(manifest).ok()?;
    let script = format!("\"sandcastle\": {}", Value::from(command));
    // The whitespace before an object's first key: a line break and indentation, or nothing.
    let indent = |object: &str| object[1..object.len() - object[1..].trim_start().len()].to_owned();
    let nested_indent = indent(manifest) + indent(manifest).trim_start_matches(['\r', '\n']);
    let (object, member) = match members.get("scripts") {
        Some(scripts) => (scripts.get(), script),
        None => (manifest, format!("\"scripts\": {{{nested_indent}{script}{}}}", indent(manifest))),
    };
    let body = object.strip_prefix('{')?.strip_suffix('}')?.trim_end();
    let start = object.as_ptr().addr() - text.as_ptr().addr() + 1;
    let (before, after) = text.split_at(start + body.len());
    Some(match body {
        "" => format!("{before}{nested_indent}{member}{}{}", indent(manifest), after.trim_start()),
        _ => format!("{before},{}{member}{after}", indent(object)),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_script_is_added_in_the_files_own_style() {
        let cases = [
            (
                "\u{feff}{\r\n\t\"files\": [\"a\"]\r\n}\r\n",
                "\u{feff}{\r\n\t\"files\": [\"a\"],\r\n\t\"scripts\": {\r\n\t\t\"sandcastle\": \"go\"\r\n\t}\r\n}\r\n",
            ),
            (
                "{\n  \"scripts\": {\n    \"a\": \"}\"\n  }\n}",
                "{\n  \"scripts\": {\n    \"a\": \"}\",\n    \"sandcastle\": \"go\"\n  }\n}",
            ),
            ("{\n  \"scripts\": {}\n}", "{\n  \"scripts\": {\n    \"sandcastle\": \"go\"\n  }\n}"),
            ("{}", "{\"scripts\": {\"sandcastle\": \"go\"}}"),
        ];
        for (before, after) in cases {
            assert_eq!(with_script(before, "go").as_deref(), Some(after));
        }
        assert_eq!(with_script(r#"{"scripts": []}"#, "go"), None);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn adding_the_script_changes_nothing_else(
            scripts in prop::option::of(prop::collection::btree_map("[a{}\"é]{0,3}", ".{0,4}", 0..3)),
            is_pretty: bool,
        ) {
            let mut manifest = json!({ "nested": { "scripts": {} } });
            if let Some(scripts) = scripts {
                manifest["scripts"] = json!(scripts);
            }
            let text = if is_pretty { format!("{manifest:#}\n") } else { manifest.to_string() };
            manifest["scripts"]["sandcastle"] = "a \"b\"".into();
            let edited = with_script(&text, "a \"b\"").unwrap();
            prop_assert_eq!(serde_json::from_str::<Value>(&edited).unwrap(), manifest);
        }
    }
}
