//! Imports a pack that a sandbox made. Nothing enters the repository until all of it is sound.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Git;
use super::command::split_key;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::os;

/// The most that a sandbox's objects may take on disk.
pub const MAX_PACK_BYTES: u64 = 4 << 30;

/// A smaller pack is unpacked, as `git fetch` would, so that each commit doesn't add a pack.
const UNPACK_BELOW_OBJECTS: u32 = 100;
const UNPACK_BELOW_BYTES: u64 = 16 << 20;

/// `git fsck` only warns of zero-padded modes, which many old histories have.
const STRICT: &str = "--strict=zeroPaddedFilemode=ignore";

/// Like [`STRICT`], but lets paths such as `.git` and `..` through. Git never checks those out.
const STRICT_BUT_FOR_PATHS: &str =
    "--strict=zeroPaddedFilemode=ignore,hasDot=ignore,hasDotdot=ignore,hasDotgit=ignore";

/// Git that writes objects to `folder`, and reads the repository's too. It fetches nothing.
pub fn with_object_dir(git: &Git, folder: &Path) -> Result<Git> {
    for name in ["info", "pack"] {
        fs::create_dir_all(folder.join(name)).at("write in", folder)?;
    }
    let alternate = format!("{}\n", objects_dir(git).display());
    fs::write(folder.join("info/alternates"), alternate).at("write in", folder)?;
    Ok(git.with_env("GIT_OBJECT_DIRECTORY", folder).with_env("GIT_ALLOW_PROTOCOL", ""))
}

/// The ids of the objects that `revisions` reach and no branch does. Fails if one is missing.
pub async fn new_objects(git: &Git, revisions: &[String]) -> Result<Vec<u8>> {
    let mut args = vec!["rev-list", "--objects", "--no-object-names", "--stdin"];
    args.extend(is_partial(git).then_some("--missing=allow-promisor"));
    args.extend(["--not", "--branches", "--remotes", "--"]);
    git.run_with_stdin(&args, lines(revisions)).await
}

/// `items` as `--stdin` reads them.
pub fn lines(items: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    items.into_iter().flat_map(|item| format!("{}\n", item.as_ref()).into_bytes()).collect()
}

/// Stores the objects of `pack`, if each is well formed and they complete the history of `tips`.
pub async fn import_pack(git: &Git, pack: &Path, tips: &[String]) -> Result<()> {
    import(git, pack, tips, STRICT).await
}

/// Like [`import_pack`], for a caller that refuses bad paths itself, and saves the other work.
pub async fn import_pack_with_any_paths(git: &Git, pack: &Path, tips: &[String]) -> Result<()> {
    import(git, pack, tips, STRICT_BUT_FOR_PATHS).await
}

async fn import(git: &Git, pack: &Path, tips: &[String], strict: &str) -> Result<()> {
    let objects = objects_dir(git);
    // `git gc` removes a folder of this name if a crash leaves it.
    let quarantine = tempfile::Builder::new().prefix("tmp_objdir-").tempdir_in(&objects);
    let quarantine = quarantine.at("write in", &objects)?;
    let quarantined = with_object_dir(git, quarantine.path())?;
    let (from, copy) = (pack.to_owned(), quarantine.path().join("pack/incoming.pack"));
    let to = copy.clone();
    blocking(move || reflink_copy::reflink_or_copy(&from, to).at("copy", &from)).await?;

    // `--strict` also needs every linked object, which a partial clone may lack.
    let check = if is_partial(git) { "--fsck-objects" } else { strict };
    let output = quarantined.run(&["index-pack", check, &copy.to_string_lossy()]).await?;
    new_objects(&quarantined, tips).await?;

    let name = format!("pack-{}", output.lines().next().unwrap_or_default());
    match blocking(move || keep_unless_small(quarantine, &copy, &objects.join("pack"), &name))
        .await?
    {
        Some(small) => git.run_with_stdin(&["unpack-objects", "-q"], small).await.map(drop),
        None => Ok(()),
    }
}

/// Moves `pack` and its index to `folder`, or returns its content if it is small enough to unpack.
fn keep_unless_small(
    _: TempDir,
    pack: &Path,
    folder: &Path,
    name: &str,
) -> Result<Option<Vec<u8>>> {
    if fs::metadata(pack).at("read", pack)?.len() < UNPACK_BELOW_BYTES {
        let content = fs::read(pack).at("read", pack)?;
        let count = content.get(8..).and_then(<[u8]>::first_chunk).copied().map(u32::from_be_bytes);
        if count.is_some_and(|count| count < UNPACK_BELOW_OBJECTS) {
            return Ok(Some(content));
        }
    }
    fs::create_dir_all(folder).at("create", folder)?;
    // Git finds a pack by its index, so that goes last.
    for extension in ["pack", "idx"] {
        let to = folder.join(name).with_extension(extension);
        os::rename(&pack.with_extension(extension), &to).at("write", &to)?;
    }
    Ok(None)
}

fn objects_dir(git: &Git) -> PathBuf {
    git.checkout.common_dir.join("objects")
}

fn is_partial(git: &Git) -> bool {
    let mut keys = git.config.entries().map(|entry| split_key(&entry.key));
    keys.any(|key| matches!(key, ("remote", _, "promisor") | ("extensions", _, "partialclone")))
}
