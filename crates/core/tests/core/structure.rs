//! The rules of `docs/architecture.md` that the compiler can't check inside one crate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree};

/// A module or an item, such as `["git", "merge", "land"]`.
type ItemPath = Vec<String>;

/// What one file names, tests apart.
#[derive(Default)]
struct Module {
    children: Vec<String>,
    paths: Vec<ItemPath>,
    reexports: Vec<ItemPath>,
}

fn is_test(module: &ItemMod) -> bool {
    module.ident.to_string().contains("test")
}

fn flatten(tree: &UseTree, mut prefix: ItemPath) -> Vec<ItemPath> {
    match tree {
        UseTree::Path(path) => {
            prefix.push(path.ident.to_string());
            return flatten(&path.tree, prefix);
        }
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|tree| flatten(tree, prefix.clone())).collect();
        }
        UseTree::Name(name) => prefix.push(name.ident.to_string()),
        UseTree::Rename(rename) => prefix.push(rename.ident.to_string()),
        UseTree::Glob(_) => {}
    }
    vec![prefix]
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !is_test(module) {
            self.children.push(module.ident.to_string());
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_private = matches!(item.vis, syn::Visibility::Inherited);
        let list = if is_private { &mut self.paths } else { &mut self.reexports };
        list.extend(flatten(&item.tree, Vec::new()));
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    fn read() -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "lib.rs", Vec::new());
        modules
    }

    fn add(&mut self, dir: &Path, file: &str, path: ItemPath) {
        let syntax = syn::parse_file(&std::fs::read_to_string(dir.join(file)).unwrap()).unwrap();
        let mut module = Module::default();
        syntax.items.iter().for_each(|item: &Item| module.visit_item(item));
        for child in &module.children {
            let (child_path, file) =
                ([&path[..], std::slice::from_ref(child)].concat(), format!("{child}.rs"));
            if dir.join(&file).exists() {
                self.add(dir, &file, child_path);
            } else if dir.join(child).join("mod.rs").exists() {
                self.add(&dir.join(child), "mod.rs", child_path);
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines `path`, as written in `from`. `None` if it is not this crate's.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ItemPath> {
        let first = path.first()?;
        if !["crate", "super", "self"].contains(&&**first) && !self.0[from].children.contains(first)
        {
            return None;
        }
        let mut at = from.to_vec();
        for name in path {
            match &**name {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&[&at[..], std::slice::from_ref(name)].concat()) => {
                    at.push(name.clone())
                }
                _ => {
                    let reexport = self.0[&at].reexports.iter().find(|it| it.last() == Some(name));
                    return reexport.map_or(Some(at.clone()), |path| self.resolve(&at, path));
                }
            }
        }
        Some(at)
    }

    fn used_by(&self, module: &[String]) -> BTreeSet<ItemPath> {
        let used = self.0[module].paths.iter().filter_map(|path| self.resolve(module, path));
        used.filter(|used| used != module).collect()
    }
}

#[test]
fn a_folder_uses_only_those_declared_after_it() {
    let modules = Crate::read();
    let rank = |path: &[String]| {
        modules.0[&[][..]].children.iter().position(|it| Some(it) == path.first())
    };
    let uses: Vec<_> = modules
        .0
        .keys()
        .flat_map(|from| modules.used_by(from).into_iter().map(move |to| (from, to)))
        .collect();
    assert!(uses.iter().any(|(from, to)| rank(from) < rank(to)));
    let upward: Vec<_> = uses.iter().filter(|(from, to)| rank(to) < rank(from)).collect();
    assert!(upward.is_empty(), "{upward:?}");
}

#[test]
fn the_files_of_run_and_git_have_no_cycles() {
    let modules = Crate::read();
    let files =
        modules.0.keys().filter(|path| path.first().is_some_and(|it| it == "run" || it == "git"));
    let mut left: BTreeMap<_, _> =
        files.map(|file| (file.clone(), modules.used_by(file))).collect();
    assert!(left.values().flatten().any(|used| left.contains_key(used)));
    // A file that uses none of the others is in no cycle.
    while let Some((leaf, _)) =
        left.iter().find(|(_, used)| used.iter().all(|it| !left.contains_key(it)))
    {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "in a cycle, or using one: {:?}", left.keys());
}

#[test]
fn only_process_calls_the_operating_system_directly() {
    let is_direct = |path: &ItemPath| {
        ["rustix", "libc", "windows_sys", "procfs", "sysinfo"].contains(&&*path[0])
            || path.starts_with(&["std".into(), "os".into()])
    };
    let modules = Crate::read();
    let callers = modules.0.iter().filter(|(_, module)| module.paths.iter().any(is_direct));
    let outside: Vec<_> = callers
        .map(|(path, _)| path)
        .filter(|path| path.first().is_none_or(|it| it != "process"))
        .collect();
    assert!(outside.is_empty(), "{outside:?}");
}
