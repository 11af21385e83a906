//! The manual is held against the program. Settings and metrics are checked beside their code.

mod commands;
mod names;

use std::fs;
use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// Each file at or under `path`, with its text.
fn files(path: &Path) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![(path.into(), String::from_utf8_lossy(&fs::read(path).unwrap()).into())],
    }
}

fn pages() -> Vec<(PathBuf, String)> {
    ["README.md", "docs"].iter().flat_map(|path| files(&in_repository(path))).collect()
}

/// What a page puts in backticks, outside its fenced blocks.
fn code_spans(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2))
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_it = |line: &str| line.starts_with('#') && anchor(line) == heading;
            let has_heading = || fs::read_to_string(&target).unwrap().lines().any(is_it);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    for (path, _) in files(&in_repository("docs")) {
        let link = format!("(docs/{})", path.file_name().unwrap().display());
        assert!(readme.contains(&link), "README.md lacks {link}");
    }
}
